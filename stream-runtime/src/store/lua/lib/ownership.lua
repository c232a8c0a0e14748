-- Shared by the scripts of a cursor or an ordered partition, which one process owns at a time. Another process may take
-- over once the owner has been silent for its own `idle`. Each new ownership has a higher epoch.
local ownership, owner, idle = key(), argument(), number()

-- After an outage every live process looks silent, until it has had time to renew its lease.
local function may_take_over(connected, lease) return connected >= lease / 2 end

local function extend_ownership()
  -- This HDEL lets the HSET pass the memory limit.
  redis.call('HDEL', ownership, 'until')
  redis.call('HSET', ownership, 'owner', owner, 'until', now() + idle, 'terms', string.format('%d %s', idle, owner))
end

local function end_ownership() return redis.call('HDEL', ownership, 'owner', 'until', 'terms') end

local function is_owner(epoch)
  local held = redis.call('HMGET', ownership, 'owner', 'epoch')
  return held[1] == owner and held[2] == epoch
end

-- `connected` is for how many ms Redis has been answering us. Returns the new epoch and the last owner, or nil if another
-- process owns it.
local function take_ownership(connected)
  local held = redis.call('HMGET', ownership, 'owner', 'until', 'terms')
  if held[1] and held[1] ~= owner then
    local ends, lease, whose = tonumber(held[2]) or 0, (held[3] or ''):match('(%d+) (.*)')
    lease = whose == held[1] and tonumber(lease)
    if lease and ends > now() + lease then
      -- The clock has stepped back. The HDEL lets the HSET succeed on a full server.
      redis.call('HDEL', ownership, 'until')
      redis.call('HSET', ownership, 'until', now() + lease)
    end
    if ends >= now() or not may_take_over(connected, lease or idle) then return nil end
  end
  extend_ownership()
  return redis.call('HINCRBY', ownership, 'epoch', 1), held[1]
end
