-- Reads why a group's runs wait.
-- Returns {the key of its limit's throttle, 'at_rate' or 'at_limit' or nil, 1 if its breaker is open}.
local gate, breaker, RECENT = key(), key(), 2500
local limit, reason, time = unpack(redis.call('HMGET', gate, 'limit', 'reason', 'time'))
return { limit, now() - (tonumber(time) or 0) < RECENT and reason, redis.call('EXISTS', breaker) }
