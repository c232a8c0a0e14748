-- Shows that this process is alive, and takes, keeps or gives up an ordered partition. Partitions are dealt out to the
-- live processes in the order of their age.
-- Returns {1 if the partition is dealt to us, if we own it {the epoch, 1 to keep it, 1 if its last owner died, 1 if no
--   other consumer holds entries}}.
local candidates, paused, dealing = key(), key(), key()
local index, started_at, epoch = number(), number(), argument()
local connected, busy, leaving = number(), number() == 1, number() == 1

-- This HDEL lets the HSET pass the memory limit.
local was_candidate = redis.call('HDEL', candidates, owner) == 1

-- The other processes find this key at their next poll, and need not ask often themselves.
local function announce_change()
  redis.pcall('SET', dealing, 1, 'PX', 2000)
end

if was_candidate == leaving then announce_change() end
local function record(name, since, lease)
  redis.call('HSET', candidates, name, string.format('%016d %d %d', since, now() + lease, lease))
end
if not leaving then record(owner, started_at, idle) end
local living, names, is_closed_to_format_1 = {}, {}, redis.call('HMGET', ownership, 'until')[1] == FOR_GOOD
for name, stored in pairs(as_table(redis.call('HGETALL', candidates))) do
  local since, expiry, lease = stored:match('(%d+) (%d+) ?(%d*)')
  lease = tonumber(lease)
  -- The clock has stepped back.
  if lease and tonumber(expiry) > now() + lease then record(name, since, lease) end
  if not since or (tonumber(expiry) < now() and may_take_over(connected, lease or idle)) then
    redis.call('HDEL', candidates, name)
    announce_change()
  elseif lease or not is_closed_to_format_1 then
    local rank = since .. redis.sha1hex(name)
    names[rank] = name
    append(living, rank)
  end
end
table.sort(living)
local is_dealt_to_us = #living > 0 and names[living[index % #living + 1]] == owner
local is_ours = is_dealt_to_us and redis.call('EXISTS', paused) == 0
local dealt = is_dealt_to_us and 1 or 0

local was_owner, last_owner = is_owner(epoch), nil
if was_owner and (is_ours or busy) then
  extend_ownership()
elseif was_owner then
  end_ownership()
  epoch = nil
elseif is_ours and not busy then
  epoch, last_owner = take_ownership(connected)
  if epoch == 1 then redis.call('HSET', ownership, 'has_terms', 1) end
else
  epoch = nil
end
if not epoch then return { dealt } end
return { dealt, { tonumber(epoch), is_ours and 1 or 0, last_owner and 1 or 0, is_alone() and 1 or 0 } }
