-- Replaces the failures in an entry's record, unless they have changed. Returns 1 if it has the new ones now.
local ref, before, after = argument(), argument(), argument()
local record = redis.call('HMGET', records, ref)[1]
local deliveries, owner, cause, lane, size, failures = open_record(record)
if not record or (failures ~= before and failures ~= after) then return 0 end
pass_memory_limit()
redis.call('HSET', records, ref, pack(deliveries, owner, cause, lane, size, after))
return 1
