-- Writes a dead letter, and only then acknowledges the entry. Returns 0 if the entry is no longer ours.
local dead, ref, owner, deliveries = key(), argument(), argument(), number()
local is_surely_ours, had_earlier_holder, may_be_undone = number() == 1, number() == 1, number() == 1
local frees_memory, keys = number() == 1, list()
local record = redis.call('HMGET', records, ref)[1]
local stored_deliveries, stored_owner = open_record(record)
local row = not is_replay(ref) and pending(ref)
if stored_owner == owner and stored_deliveries == deliveries then
  -- The letter takes the place of the copy.
  frees_memory = frees_memory or redis.call('HEXISTS', copies, ref) == 1
  if not is_replay(ref) and has_left_another_way(ref, row) then
    leave_room({ref})
    return 0
  end
elseif not has_lease(row, owner, deliveries) and not (row == nil and not record and is_last_copy(ref, old_info, is_surely_ours, had_earlier_holder, may_be_undone)) then
  return 0
end

if frees_memory then pass_memory_limit() end
redis.call('XADD', dead, '*', unpack(remaining()))
complete({ref})
release_keys(keys)
return 1
