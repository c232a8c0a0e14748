-- Shared by the scripts of a cursor or an ordered partition, which one process owns at a time. Another process may take
-- over once the owner has been silent for its own `idle`. Each new ownership has a higher epoch.
local ownership, owner, idle = key(), argument(), number()

-- A worker of format 1 would not see the waiting room. It reads `until`, which keeps it out for good.
local FOR_GOOD = '9000000000000'

-- After an outage every live process looks silent, until it has had time to renew its lease.
local function may_take_over(connected, lease)
  return connected >= lease / 2
end

local function extend_ownership()
  -- This HDEL lets the HSET pass the memory limit.
  redis.call('HDEL', ownership, 'ends')
  redis.call('HSET', ownership, 'owner', owner, 'ends', now() + idle, 'idle', idle, 'until', FOR_GOOD)
end

local function end_ownership()
  redis.call('HDEL', ownership, 'ends', 'idle')
  return redis.call('HSET', ownership, 'owner', '')
end

local function is_owner(epoch)
  local held = redis.call('HMGET', ownership, 'owner', 'epoch')
  return held[1] == owner and held[2] == epoch
end

-- Returns the owner or false, when its ownership ends, and how long it lasts if that is known.
local function current_owner()
  local held = redis.call('HMGET', ownership, 'owner', 'ends', 'until', 'idle')
  return held[1] ~= '' and held[1], tonumber(held[2] or held[3]) or 0, tonumber(held[4])
end

-- `connected` is for how many ms Redis has been answering us. Returns the new epoch and the last owner, or nil if
-- another process owns it.
local function take_ownership(connected)
  local holder, ends, lease = current_owner()
  if holder and holder ~= owner then
    if lease and ends > now() + lease then
      -- The clock has stepped back. The HDEL lets the HSET pass the memory limit.
      redis.call('HDEL', ownership, 'ends')
      redis.call('HSET', ownership, 'ends', now() + lease)
    end
    if ends >= now() or not may_take_over(connected, lease or idle) then return nil end
  end
  extend_ownership()
  return redis.call('HINCRBY', ownership, 'epoch', 1), holder
end
