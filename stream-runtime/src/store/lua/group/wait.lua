-- Puts entries that we hold into the waiting room, or changes what it has about them. One without a cause stays ours,
-- under a lease in the room.
-- Returns {for each entry 'held', 'lost' (another worker has it or has settled it) or 'trimmed' if it needs our copy,
--   how many entries a newer one of their key has superseded}.
local progress, keeps_order, refs = key(), ours.mode == 'ordered', list()
local has_room, stored = has_room_for_copies(), call_for(refs, { 'HMGET', records })
local statuses, new_records, new_copies, entries, markers = {}, {}, {}, {}, {}
for _, ref in ipairs(refs) do
  expect(ref)
end

-- Returns the copy to store, false if the entry is to be read from its stream, or nil if it is not there.
local function copy_to_store(ref, sent)
  if has_room and sent ~= '' then return sent end
  local entry = entry_of(ref)
  if entry then return has_room and pack(entry[2]) end
  return sent ~= '' and sent or nil
end

local waiting, debounced = {}, {}
for at, ref in ipairs(refs) do
  local packed = { open(argument()) }
  local owner, deliveries, kept_deliveries, delay, cause, lane, failures, size, sent = unpack(packed, 1, 9)
  local is_surely_ours, may_be_settled_elsewhere, may_be_undone, debounced_key = unpack(packed, 10, 13)
  local old_deliveries, old_owner, old_cause, old_lane, old_size, old_failures = open_record(stored[at])
  local status = 'held'
  if old_owner ~= owner or old_deliveries ~= deliveries then
    local row = not is_replay(ref) and pending_row(ref)
    if
      has_lease(row, owner, deliveries)
      or (
        row == nil
        and not stored[at]
        and is_last_copy(ref, info, is_surely_ours, may_be_settled_elsewhere, may_be_undone)
      )
    then
      local copy = copy_to_store(ref, sent)
      if copy then append(append(new_copies, ref), copy) end
      if copy == nil then
        status = 'trimmed'
      else
        append(markers, ref)
      end
      old_size = copy and #copy or size
    else
      status = 'lost'
    end
  end
  if status == 'held' then
    if (cause == 'signal' or cause == 'children') and redis.call('HEXISTS', progress, '!' .. ref) == 1 then
      delay = 0
    end
    local score = cause == '' and LEASED + now() + ours.idle or DUE + now() + delay
    if cause ~= '' and delay == 0 and failures == '' and not is_replay(ref) then score = due_in_stream_order(ref) end
    lane, failures = lane ~= '' and lane or old_lane, failures ~= '' and failures or old_failures
    append(
      append(new_records, ref),
      pack(kept_deliveries, cause == '' and owner or '', cause == '' and old_cause or cause, lane, old_size, failures)
    )
    append(entries, { ref, score, lane, old_lane, cause == 'key_limit' and delay > 0 })
    if cause ~= '' then append(waiting, ref) end
    if cause ~= '' and debounced_key ~= '' and not is_replay(ref) then append(debounced, { ref, debounced_key }) end
  end
  statuses[at] = status
end

-- The pending list comes last, so that an error above leaves the leases as they were.
call_for(new_copies, { 'HSET', copies })
place(entries, keeps_order)
call_for(new_records, { 'HSET', records })
release_slots(waiting)
local marked = markers[1]
    and group_info(main, group)
    and call_for(markers, { 'XCLAIM', main, group, WAITING, 0 }, { 'JUSTID' })
  or {}
if #marked < #markers then
  -- From Redis 7 on, the claim drops a trimmed entry from the pending list.
  local has_marker = {}
  for _, ref in ipairs(marked) do
    has_marker[ref] = true
  end
  for _, ref in ipairs(markers) do
    if not has_marker[ref] then redis.call('ZADD', unlisted, 0, sortable(ref)) end
  end
end

-- Of each key only the newest entry waits, and its arrival puts the key's run off.
local function supersede()
  local names, superseded = {}, {}
  for at, entry in ipairs(debounced) do
    names[at] = entry[2]
  end
  local known = load_keys(names)
  for _, entry in ipairs(debounced) do
    local ref, it = entry[1], known[entry[2]]
    if it.newest and is_before(ref, it.newest) then
      append(superseded, ref)
    elseif ref ~= it.newest then
      local score = it.newest and score_of(it.newest)
      if score and (score < LEASED or score >= TURN) then append(superseded, it.newest) end
      it.newest, it.since, it.has_changed = ref, it.since or now(), true
      it.due = math.min(now() + debounce, it.since + debounce_max)
    end
  end
  save_keys(known)
  complete(superseded)
  return #superseded
end
return { statuses, debounced[1] and supersede() or 0 }
