-- The limits of each key, which goes by the name of its lane. Times are in ms.
--
-- `key_states` has what a key has to remember beside its slots, and `key_times` when that may be forgotten.
-- `key_limits` has an operator's limits.
local key_states, key_times, key_limits = key(), key(), key()
local usual_concurrency, usual_interval, usual_burst, has_breaker = number(), number(), number(), number() == 1
local debounce, debounce_max, expire = number(), number(), number()
-- A lane is woken when its key gets room. This only bounds the harm of anything unforeseen.
local LONGEST_PARK, BREAKER_LIFETIME = 600000, 900000

local function are_keys_limited()
  return usual_concurrency
    or usual_interval
    or has_breaker
    or debounce
    or redis.call('EXISTS', key_states, key_limits) > 0
end

local function is_expired(ref)
  return expire and not is_replay(ref) and ref:match('^%d+') + expire < now()
end

-- Returns what is known of each of these keys, by its lane:
--   `holders`: the entries that have its slots, and `held_until`: the end of a throttle, or its breaker's next trial;
--   `failed_trials`: how many since its breaker opened, or false while that is closed;
--   `offered` and `started`: the next time at which its rate lets an entry leave its lane, and a run start;
--   `newest`: its newest entry, `due`: when that may run, and `since`: the first arrival since its last run.
local function load_keys(names)
  local function read(hash)
    return (#names < 8 or redis.call('EXISTS', hash) == 1) and call_for(names, { 'HMGET', hash }) or {}
  end
  local holders, states, limits, known = read(slots), read(key_states), read(key_limits), {}
  for at = 1, #names do
    local it = { holders = open_holders(holders[at]), concurrency = usual_concurrency, interval = usual_interval }
    if limits[at] then
      local concurrency, interval, burst = open(limits[at])
      it.concurrency = concurrency or usual_concurrency
      if interval then
        it.interval, it.burst = interval, burst
      end
    end
    if states[at] then
      it.held_until, it.failed_trials, it.offered, it.started, it.newest, it.due, it.since = open(states[at])
      -- What another setting or an earlier clock has left must not hold a key for longer than ours would.
      if it.failed_trials and not has_breaker then
        it.held_until, it.failed_trials, it.has_changed = false, false, true
      end
      local latest = now() + (it.interval and it.interval + (it.burst or usual_burst) + 1000 or 0)
      if (it.offered or 0) > latest or (it.started or 0) > latest then
        it.offered, it.started, it.has_changed = now() + (it.interval or 0), now(), true
      end
      if (it.due or 0) > now() + (debounce or 0) then
        it.due, it.has_changed = now() + (debounce or 0), true
      end
    end
    known[names[at]] = it
  end
  return known
end

local function state_end(held_until, failed_trials, offered, started, _, due)
  return math.max((held_until or 0) + (failed_trials and BREAKER_LIFETIME or 0), offered or 0, started or 0, due or 0)
end

-- `slot_fields` are those that `take_slot` has collected.
local slot_fields = {}
local function save_keys(known)
  local states, ends = {}, {}
  for lane, it in pairs(known) do
    if it.has_new_holders then
      local last = #slot_fields
      slot_fields[last + 1], slot_fields[last + 2] = lane, pack(it.holders)
    end
    if it.has_changed then
      local state = { it.held_until or false, it.failed_trials or false, it.offered or false, it.started or false }
      state[5], state[6], state[7] = it.newest or false, it.due or false, it.since or false
      append(append(states, lane), pack(unpack(state)))
      append(append(ends, math.ceil(state_end(unpack(state)))), lane)
    end
  end
  pass_memory_limit()
  call_for(slot_fields, { 'HSET', slots })
  call_for(ends, { 'ZADD', key_times })
  call_for(states, { 'HSET', key_states })
end

-- Returns until when nothing of a key may run at all, or nil.
local function closed_until(it)
  if it.concurrency == 0 then return now() + LONGEST_PARK end
  if it.held_until and it.held_until > now() then return it.held_until end
end

-- Returns how many more entries of a key may run now. If none, also when to look again, or nil if a slot must come
-- free.
local function room_of(it)
  local closed = closed_until(it) or (it.due and it.due > now() and it.due)
  if closed then return 0, closed end
  local free = ((it.failed_trials or debounce) and 1 or it.concurrency or math.huge) - #it.holders
  if free <= 0 or not it.interval then return math.max(free, 0) end
  local from = math.max(it.offered or 0, now()) - (it.burst or usual_burst)
  if from > now() then return 0, math.ceil(from) end
  return math.min(free, math.floor((now() - from) / it.interval) + 1)
end

local function take_slot(it, lane, ref)
  local last = #slot_fields
  slot_fields[last + 1], slot_fields[last + 2] = ref, lane
  it.holders[#it.holders + 1], it.has_new_holders = ref, true
  if it.interval then
    it.offered, it.has_changed = math.max(it.offered or 0, now()) + it.interval, true
  end
  if it.since then
    it.since, it.has_changed = false, true
  end
end

-- A `Slot` as a number: 1 under a rate, and 2 more for a breaker's trial.
local function slot_flags(it)
  return (it.interval and 1 or 0) + (it.failed_trials and 2 or 0)
end

-- When to look at a lane again whose key has no room. An entry that expires meanwhile must become a dead letter.
local function park_end(time, ref)
  local expiry = expire and not is_replay(ref) and ref:match('^%d+') + expire + 1 or math.huge
  return math.max(now() + 1, math.min(time or now() + LONGEST_PARK, expiry))
end
