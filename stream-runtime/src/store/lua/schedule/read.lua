-- Reads one scheduled message.
-- Returns {the time, its due time, its packed fields}.
local times, messages, name = key(), key(), argument()
return { now(), redis.call('ZSCORE', times, name), redis.call('HMGET', messages, name)[1] }
