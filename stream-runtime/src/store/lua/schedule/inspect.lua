-- Counts a stream's scheduled messages, and reads its cron.
local times, cron = key(), key()
local count = redis.call('ZCARD', times)
local overdue = count > 0 and redis.call('ZCOUNT', times, '-inf', now() - number()) or 0
local expression, zone, last, next_time = unpack(redis.call('HMGET', cron, 'expression', 'zone', 'last', 'next'))
return { count, overdue, expression and { expression, zone, tonumber(last) or false, tonumber(next_time) or false } }
