-- Returns {the time, and how many children of a fan-out have succeeded, are dead, and are settled}.
local _, _, succeeded, dead, settled = cmsgpack.unpack(redis.call('HMGET', key(), argument())[1] or '')
return { now(), succeeded or 0, dead or 0, settled or 0 }
