-- Saves the position, and so renews the ownership.
local function count(name)
  return redis.call('EXISTS', name)
end
local paused, staged, throttle = key(), key(), key()
return {
  count(paused),
  #redis.call('ZRANGE', unlisted, '[r', '+', 'BYLEX', 'LIMIT', 0, 1),
  count(staged),
  count(throttle),
}
