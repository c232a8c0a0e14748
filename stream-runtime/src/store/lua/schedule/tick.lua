-- Adds a cron's tick if there is one, and records how far the cron has come, unless another process has been quicker.
local cron, stream, expected = key(), key(), argument()
local reached, expression, zone, next_time = argument(), argument(), argument(), argument()
local time, missed = argument(), argument()
if (redis.call('HMGET', cron, 'reached')[1] or '') ~= expected then return 0 end

-- A script does not roll back, so this fails before the XADD if the record cannot be written.
redis.call('HSET', cron, 'next', time or next_time)
if time then
  redis.call('XADD', stream, '*', 'time', time, 'missed', missed)
  redis.call('HSET', cron, 'last', time)
end
redis.call('HSET', cron, 'reached', reached, 'expression', expression, 'zone', zone, 'next', next_time)
return 1
