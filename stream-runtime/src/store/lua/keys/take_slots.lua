-- Gives each entry a slot of its key, if that has room and no earlier entry waits for it.
-- Returns for each entry a `KeyCheck` as a number: its slot's flags; -1 if
--   a newer entry has superseded it; -2 if it has expired; or else 4 and the ms until its key may have room.
local keeps_order, are_new, refs, wanted = number() == 1, number() == 1, list(), remaining()
local checks, has_lanes = {}, not keeps_order and redis.call('EXISTS', lanes) == 1

-- Mostly a new entry is the only one of its key, and nothing but a concurrency applies.
if
  are_new
  and not (has_lanes or usual_interval or debounce or expire)
  and redis.call('EXISTS', key_states, key_limits) == 0
then
  local holders, fields, is_taken, count = call_for(wanted, { 'HMGET', slots }), {}, {}, 0
  for at = 1, #refs do
    local ref, lane = refs[at], wanted[at]
    if not holders[at] and not is_taken[lane] then
      fields[count + 1], fields[count + 2], fields[count + 3], fields[count + 4] = ref, lane, lane, ref
      checks[at], is_taken[lane], count = 0, true, count + 4
    end
  end
  pass_memory_limit()
  call_for(fields, { 'HSET', slots })
  if count == 4 * #refs then return checks end
end

local held, moved = redis.call('EXISTS', slots) == 1 and call_for(refs, { 'HMGET', slots }) or {}, {}
local names, is_named = {}, {}
for at = 1, #refs do
  local lane = wanted[at]
  -- A deploy has changed its key.
  if held[at] and held[at] ~= lane then append(moved, refs[at]) end
  if not is_named[lane] then
    names[#names + 1], is_named[lane] = lane, true
  end
end
if moved[1] then release_slots(moved) end
local known = load_keys(names)

local function wait_until(time, ref)
  -- A freed slot wakes only the lanes that take turns.
  return 4 + (keeps_order and park_end(time or now() + 1000, ref) - now() or 0)
end

-- In a lane, replayed letters come last.
local function comes_before(ref, other)
  if is_replay(ref) ~= is_replay(other) then return is_replay(other) end
  return is_before(ref, other)
end

local function check(ref, lane, has_slot)
  local it = known[lane]
  if is_expired(ref) then return -2 end
  if has_slot then
    if closed_until(it) then return wait_until(closed_until(it), ref) end
  elseif debounce and not is_replay(ref) then
    return it.newest and is_before(ref, it.newest) and -1 or 4
  else
    local room, time = room_of(it)
    if room > 0 and has_lanes and it.first == nil then it.first = refs_in(lane, 1)[1] or false end
    if room == 0 or it.first and comes_before(it.first, ref) then return wait_until(time, ref) end
    take_slot(it, lane, ref)
  end
  return slot_flags(it)
end

for at = 1, #refs do
  checks[at] = checks[at] or check(refs[at], wanted[at], held[at] == wanted[at])
end
save_keys(known)
return checks
