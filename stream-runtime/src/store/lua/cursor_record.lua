-- Writes an entry's record and, if there is a delay, its due time.
local member, record, delay = argument(), argument(), number()
redis.call('HSET', errors, member, record)
if delay then redis.call('ZADD', retry, now() + delay, member) else redis.call('ZREM', retry, member) end
return 1
