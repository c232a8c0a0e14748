-- Reserves evenly spaced start times under a rate. This is the generic cell rate algorithm: the record has only the
-- next time that is free. All times are in microseconds.
-- Returns {the time, the first start time, 1 if they are reserved}.
local rate, interval, count, least_wait, most_wait = key(), number(), number(), number(), number()
local clock = redis.call('TIME')
local time = clock[1] * 1000000 + clock[2]
local function save(next_free)
  write_expiring(rate, math.ceil((next_free - time) / 1000) + 1000, 'next', string.format('%d', next_free))
end

-- No process reserves further ahead than this and one interval. A later time is from a lower rate, or from before the
-- clock stepped back.
local FURTHEST = 6000000
local next_free = tonumber(redis.call('HMGET', rate, 'next')[1]) or 0
if next_free > time + FURTHEST + interval then
  next_free = time + math.ceil(interval)
  save(next_free)
end

local first = math.max(next_free, time + least_wait)
if first > time + most_wait then return { time, first, 0 } end

save(first + math.ceil(count * interval))
return { time, first, 1 }
