-- Makes an entry the holder of a dedupe record, unless it has a holder other than the replaceable one.
local holders, record, ref, replaceable = key(), argument(), argument(), argument()
local holder = redis.call('HMGET', holders, record)[1]
if holder and holder ~= replaceable then return holder end

-- This HDEL lets the HSET pass the memory limit.
redis.call('HDEL', holders, record)
redis.call('HSET', holders, record, ref)
return ref
