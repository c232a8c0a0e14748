-- Reads how long a throttle still lasts, after extending it if asked to. It never shortens one.
local throttle, wanted = key(), number()
local stored = redis.call('HMGET', throttle, 'until', 'length')
local left, length = math.max(0, (tonumber(stored[1]) or 0) - now()), tonumber(stored[2])
local has_clock_stepped_back = length and left > length
if wanted <= left and not has_clock_stepped_back then return left end

length = math.max(wanted, has_clock_stepped_back and length or 0)
write_expiring(throttle, length, 'until', now() + length, 'length', length)
return length
