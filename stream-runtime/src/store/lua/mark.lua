-- Records that a suspect is about to run.
local member, owner, deliveries, record = argument(), argument(), number(), argument()
local stream, id = locate(member)

if not leased(pending(stream, id), owner, deliveries) then return 0 end
-- A script that has written may pass the memory limit.
if exists(stream, id) then renew(stream, id, owner) end
redis.call('HSET', errors, member, record)
return 1
