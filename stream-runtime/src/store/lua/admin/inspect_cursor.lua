-- Reads a cursor's state for an operator.
local holder, ends, halted = unpack(redis.call('HMGET', ownership, 'owner', 'until', 'halted'))
local waiting, gaps = redis.call('ZRANGE', retry, 0, 99), redis.call('LRANGE', key(), 0, -1)
return {holder, (tonumber(ends) or 0) - now(), halted and 1 or 0, waiting, gaps}
