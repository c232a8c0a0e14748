-- Moves a page of the entries that other consumers hold to the partition's new owner. Those of an earlier owner go at
-- once. A worker that keeps no order may still be running its entries, so those go only once their leases have ended.
-- Returns {how many of those consumers have nothing more to give now, the ids of entries that were deleted}, or nil if
--   the ownership has ended.
if not is_owner(argument()) then return false end
local connected, room, emptied, lost = number(), 512, 0, {}
-- The owners of format 1 have recorded no terms.
local had_owners_without_terms = not redis.call('HMGET', ownership, 'has_terms')[1]
while has_more_arguments() and room > 0 do
  local holder = argument()
  local lease, mode = idle_of(holder, idle)
  local was_owner = mode == 'ordered' or (mode == 'unknown' and had_owners_without_terms)
  local rows, ids, claimed = {}, {}, {}
  if was_owner or may_take_over(connected, lease) then
    rows = redis.call('XPENDING', main, group, 'IDLE', was_owner and 0 or lease, '-', '+', room, holder)
  end
  for _, row in ipairs(rows) do
    append(ids, row[1])
  end
  for _, id in ipairs(call_for(ids, { 'XCLAIM', main, group, owner, 0 }, { 'JUSTID' })) do
    claimed[id] = true
  end
  for _, row in ipairs(rows) do
    if not claimed[row[1]] then
      append(lost, row[1])
    elseif not was_owner then
      redis.call('XCLAIM', main, group, owner, 0, row[1], 'RETRYCOUNT', row[4] + 1, 'JUSTID')
    end
  end
  if #ids < room then emptied = emptied + 1 end
  room = room - #ids - 1
end
record_losses(lost)
return { emptied, lost }
