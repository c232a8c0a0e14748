-- Writes a dead letter, and only then acknowledges the entry.
local dead, ref, owner, deliveries = key(), argument(), argument(), number()
local is_surely_ours, had_earlier_holder = number() == 1, number() == 1
local frees_memory, ticket, records = number() == 1, argument(), list()
local stream, id = locate(ref)
local row = pending(stream, id)

-- An entry that was deleted under its holder has no lease left to check, and no other copy. One that an earlier holder
-- has settled looks the same after a trim, but then its group is still there and has read past it.
local function is_last_copy()
  if row or not is_surely_ours or exists(stream, id) then return false end
  local info = had_earlier_holder and group_info(stream, group)
  return not info or is_before(info['last-delivered-id'], id)
end

if not (has_lease(row, owner, deliveries) or is_last_copy()) then
  if not row then remove_records({ref}) end
  return 0
end
if frees_memory then pass_memory_limit() end
redis.call('XADD', dead, '*', unpack(remaining()))
complete({ref})
call_for(records, {'HDEL', holders})
if ticket ~= '' then wake_first_of_key(key_of(ticket)) end
return 1
