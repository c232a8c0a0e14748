-- Takes targets whose staged outputs are due to be forwarded, and keeps other workers off them for a while. That only
-- saves work: two workers that forward at once add nothing twice.
-- Returns {the time, for each target {its name, its epoch}}.
local staged, staging, most, time, new_epoch = key(), key(), number(), number(), argument()
local taken = {}

-- Redis checks maxmemory only until a script's first write. Forwarding frees memory, so it goes on at the limit.
redis.call('HDEL', staging, '')
local due = redis.call('ZRANGEBYSCORE', staged, '-inf', now(), 'LIMIT', 0, most)
-- No worker keeps others off a target for a minute, so a later time is from before the clock stepped back.
if #due == 0 then due = redis.call('ZRANGEBYSCORE', staged, now() + 60000, '+inf', 'LIMIT', 0, most) end
for _, target in ipairs(due) do
  local epoch = (redis.call('HMGET', staging, 'epoch:' .. target)[1] or ''):match('%x+')
  if not epoch then redis.call('HSET', staging, 'epoch:' .. target, new_epoch) end
  redis.call('ZADD', staged, now() + time, target)
  append(taken, { target, epoch or new_epoch })
end
return { now(), taken }
