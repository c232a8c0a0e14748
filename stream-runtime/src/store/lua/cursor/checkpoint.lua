-- Saves the position, and so renews the ownership.
local function count(name) return redis.call('EXISTS', name) end
local paused, staged, throttle = key(), key(), key()
return {count(paused), redis.call('XLEN', replay), count(staged), count(throttle)}
