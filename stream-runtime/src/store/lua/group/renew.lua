-- Resets the idle time of the entries whose lease still holds.
local stream, statuses, ids_by_owner = key(), {}, {}
preview(3, expect)

while has_more_arguments() do
  local id, owner, deliveries = argument(), argument(), number()
  local status = lease_status(stream, id, owner, deliveries)
  -- Claiming a deleted entry would drop it from the pending list, and a crash would then lose it unreported.
  if status == 'held' then ids_by_owner[owner] = append(ids_by_owner[owner] or {}, id) end
  append(statuses, status)
end
for owner, ids in pairs(ids_by_owner) do call_for(ids, {'XCLAIM', stream, group, owner, 0}, {'JUSTID'}) end
return statuses
