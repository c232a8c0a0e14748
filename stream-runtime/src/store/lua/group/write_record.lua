-- Writes an entry's failure record if its lease holds. This is how a suspect is marked before it runs.
local ref, owner, deliveries, record = argument(), argument(), number(), argument()
local stream, id = locate(ref)

if not has_lease(pending(stream, id), owner, deliveries) then return 0 end
-- This renewal lets the HSET pass the memory limit.
if exists(stream, id) then renew(stream, id, owner) end
redis.call('HSET', errors, ref, record)
return 1
