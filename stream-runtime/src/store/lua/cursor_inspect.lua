-- Gives the time, who has the turn, the entries that wait, and the gaps.
local held = redis.call('HMGET', turn, 'owner', 'until', 'halted')
return {now(), held, redis.call('ZRANGE', retry, 0, 99), redis.call('LRANGE', key(), 0, -1)}
