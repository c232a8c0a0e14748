-- Gives each entry a slot of its key, if that has room and no earlier entry waits for it.
-- Returns for each entry a `KeyCheck` as a number: 0 to run, with 1 more under a rate and 2 more for a breaker's trial; -1 if
--   a newer entry has superseded it; -2 if it has expired; or else 4 and the ms until its key may have room.
local keeps_order, refs, wanted = number() == 1, list(), remaining()
local held, moved = redis.call('EXISTS', slots) == 1 and call_for(refs, {'HMGET', slots}) or {}, {}
local names, is_named = {}, {}
for at = 1, #refs do
    local lane = wanted[at]
    -- A deploy has changed its key.
    if held[at] and held[at] ~= lane then append(moved, refs[at]) end
    if not is_named[lane] then names[#names + 1], is_named[lane] = lane, true end
end
if moved[1] then release_slots(moved) end
local known, has_lanes, checks = load_keys(names), not keeps_order and redis.call('EXISTS', lanes) == 1, {}

local function wait_until(time, ref)
    -- A freed slot wakes only the lanes that take turns.
    return 4 + (keeps_order and park_end(time or now() + 1000, ref) - now() or 0)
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
        if room > 0 and has_lanes and it.has_queue == nil then it.has_queue = refs_in(lane, 1)[1] ~= nil end
        if room == 0 or it.has_queue then return wait_until(time, ref) end
        take_slot(it, lane, ref)
    end
    return (it.interval and 1 or 0) + (it.failed_trials and 2 or 0)
end

for at = 1, #refs do checks[at] = check(refs[at], wanted[at], held[at] == wanted[at]) end
save_keys(known)
return checks
