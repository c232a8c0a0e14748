-- Records what runs have found out about their keys: 'throttle' with its time, or a step of the breaker.
local FIRST_GAP, LONGEST_GAP = 1000, 30000
local names = {}
preview(3, function(lane)
  append(names, lane)
end)
local known = load_keys(names)
while has_more_arguments() do
  local lane, news, time = argument(), argument(), number()
  local it = known[lane]
  if news == 'close' and it.failed_trials then
    it.failed_trials = false
    wake(lane)
  elseif news == 'open' and not it.failed_trials then
    it.failed_trials, time = 0, FIRST_GAP
  elseif news == 'failed' and it.failed_trials then
    it.failed_trials = it.failed_trials + 1
    time = math.min(FIRST_GAP * 2 ^ it.failed_trials, LONGEST_GAP)
  end
  it.held_until, it.has_changed = math.max(it.held_until or 0, now() + time), true
end
save_keys(known)
