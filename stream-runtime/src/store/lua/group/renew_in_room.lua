-- Renews the leases in the room that still hold. An entry that was to enter it may still have one in the pending list.
local times, records, lease_end, refs = KEYS[2], KEYS[3], 2 ^ 44 + now() + number(), list()
local statuses, scores = {}, {}
for at, record in ipairs(call_for(refs, { 'HMGET', records })) do
  local ref, owner, deliveries = refs[at], argument(), number()
  local stored_deliveries, stored_owner = cmsgpack.unpack(record or '')
  if stored_owner == owner and stored_deliveries == deliveries then
    statuses[at] = 'held'
    append(append(scores, lease_end), ref)
  else
    statuses[at] = ref:find('^%d') and renew(ref, owner, deliveries) or 'lost'
  end
end
-- This ZREM lets the ZADD pass the memory limit.
redis.call('ZREM', times, '')
call_for(scores, { 'ZADD', times })
renew_all()
return statuses
