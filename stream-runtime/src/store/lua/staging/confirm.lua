-- Deletes the staged outputs that their target has, and records when to go on with the rest.
local staged, staging, queue = key(), key(), key()
local target, epoch, mark, new_epoch = argument(), argument(), argument(), argument()
local time, problem = number(), argument()
local epoch_field, error_field = 'epoch:' .. target, 'error:' .. target
local recorded = redis.call('HMGET', staging, epoch_field, error_field)
if (recorded[1] or ''):match('%x+') ~= epoch then return { 0, 0 } end

-- This first write also lets the later ones pass the memory limit.
redis.call('HDEL', staging, error_field)
if problem ~= '' then redis.call('HSET', staging, error_field, problem) end

local last_confirmed = mark ~= '' and redis.call('XREVRANGE', queue, mark, '-', 'COUNT', 1)[1]
if last_confirmed and last_confirmed[1] ~= mark then
  -- The mark is of outputs that this stream has lost, as in a failover, so it says nothing about those that are here.
  -- A new epoch may repeat some, and loses none.
  redis.call('HSET', staging, epoch_field, new_epoch)
  redis.call('ZADD', staged, 'XX', now(), target)
  return { 0, 0 }
elseif last_confirmed then
  redis.call('XTRIM', queue, 'MINID', mark)
  redis.call('XDEL', queue, mark)
end

if redis.call('XLEN', queue) > 0 then
  redis.call('ZADD', staged, 'XX', now() + time, target)
  return { 1, (problem ~= '' and problem ~= recorded[2]) and 1 or 0 }
end
if last_confirmed then redis.call('HSET', staging, epoch_field, epoch .. ' ' .. mark) end
redis.call('DEL', queue)
redis.call('HDEL', staging, error_field)
redis.call('ZREM', staged, target)
return { 0, 0 }
