-- Reserves the next start under a key's rate, unless that is more than a moment off. A worker asks only when it is free
-- to run the entry, so that entries which have queued for a while do not start together.
-- Returns the ms until that start, or nil.
local lane, LONGEST_WAIT = argument(), 250
local known = load_keys({ lane })
local it = known[lane]
if not it.interval then return 0 end
local start = math.max(it.started or 0, now())
local wait = math.max(0, math.ceil(start - (it.burst or usual_burst) - now()))
if wait <= LONGEST_WAIT then
  it.started, it.has_changed = start + it.interval, true
end
save_keys(known)
return wait <= LONGEST_WAIT and wait
