-- Writes an entry's failure record and, if there is a delay, its due time.
local ref, record, delay = argument(), argument(), number()
redis.call('HSET', errors, ref, record)
if delay then redis.call('ZADD', retry, now() + delay, ref) else redis.call('ZREM', retry, ref) end
return 1
