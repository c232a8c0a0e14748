-- Shared by the scripts of something that one process has at a time. A turn ends only when another process takes it,
-- which it may once the turn is overdue. Each new turn has a higher epoch.
local turn, owner, idle = key(), argument(), number()

local function extend_turn()
  -- A script that has written may pass the memory limit.
  redis.call('HDEL', turn, 'until')
  redis.call('HSET', turn, 'owner', owner, 'until', now() + idle)
end

local function has_turn(epoch)
  local held = redis.call('HMGET', turn, 'owner', 'epoch')
  return held[1] == owner and held[2] == epoch
end

-- Gives the new epoch and the last owner, or nil.
local function take_turn(may_steal)
  local held = redis.call('HMGET', turn, 'owner', 'until')
  if held[1] and held[1] ~= owner and not (may_steal and (tonumber(held[2]) or 0) < now()) then return nil end
  extend_turn()
  return redis.call('HINCRBY', turn, 'epoch', 1), held[1]
end

