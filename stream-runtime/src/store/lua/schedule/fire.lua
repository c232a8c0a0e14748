-- Adds a tick that is none of the cron's own, unless an operator has just added one. Returns its id, or nil.
local cron, stream, least_gap = key(), key(), number()
if now() - (tonumber(redis.call('HMGET', cron, 'fired')[1]) or 0) < least_gap then return false end
local id = redis.call('XADD', stream, '*', 'time', now(), 'missed', 0)
redis.call('HSET', cron, 'last', now(), 'fired', now())
return id
