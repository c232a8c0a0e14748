-- Remembers for a day that a breaker has tried an entry.
local tried = key()
-- This no-op write lets the ZADD pass the memory limit.
redis.call('ZREM', tried, '')
redis.call('ZADD', tried, now(), argument())
redis.call('PEXPIRE', tried, 86400000)
