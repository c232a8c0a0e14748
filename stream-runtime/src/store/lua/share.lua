-- Shows that this process is there, and takes, keeps or gives up the partition. Partitions go round the processes in
-- the order of their age. Gives nil, or the epoch, whether to keep it, whether its last owner died, and `is_alone`.
local sharers, paused = key(), key()
local index, born, epoch, may_steal, busy, leaving = number(), number(), argument(), number() == 1, number() == 1, number() == 1

-- A script that has written may pass the memory limit.
redis.call('HDEL', sharers, owner)
if not leaving then redis.call('HSET', sharers, owner, string.format('%016d %d', born, now() + idle)) end
local living, names = {}, {}
for name, record in pairs(named(redis.call('HGETALL', sharers))) do
  local since, expiry = record:match('(%d+) (%d+)')
  if not since or (may_steal and tonumber(expiry) < now()) then
    redis.call('HDEL', sharers, name)
  else
    local rank = since .. redis.sha1hex(name)
    names[rank] = name
    append(living, rank)
  end
end
table.sort(living)
local is_ours = #living > 0 and names[living[index % #living + 1]] == owner and redis.call('EXISTS', paused) == 0

local last_owner
if has_turn(epoch) and (is_ours or busy) then
  extend_turn()
elseif has_turn(epoch) then
  redis.call('HDEL', turn, 'owner', 'until')
  return false
elseif is_ours and not busy then
  epoch, last_owner = take_turn(may_steal)
  if not epoch then return false end
else
  return false
end
return {tonumber(epoch), is_ours and 1 or 0, last_owner and 1 or 0, is_alone() and 1 or 0}
