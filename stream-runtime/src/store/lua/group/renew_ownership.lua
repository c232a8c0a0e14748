-- Shows that this process is alive, and takes, keeps or gives up an ordered partition. Partitions are dealt out to the
-- live processes in the order of their age.
-- KEYS: stream, replay stream, retry set, errors hash, ownership hash, candidates hash, pause key.
-- ARGV: group, consumer, idle in ms, partition number, the process's start time, epoch, for how many ms Redis has been
--   answering us, then 1 or 0 for each of: still has work, is leaving.
-- Returns {a hash of the live processes, 1 if the partition is dealt to us}. If we own it, these follow: the epoch, 1
--   to keep it, 1 if its last owner died, 1 if no other consumer holds entries.
local candidates, paused = key(), key()
local index, started_at, epoch = number(), number(), argument()
local connected, busy, leaving = number(), number() == 1, number() == 1

-- Redis checks maxmemory only until a script's first write. This HDEL lets the HSET succeed on a full server.
redis.call('HDEL', candidates, owner)
local function record(name, since, lease)
  redis.call('HSET', candidates, name, string.format('%016d %d %d', since, now() + lease, lease))
end
if not leaving then record(owner, started_at, idle) end
local living, names = {}, {}
for name, stored in pairs(as_table(redis.call('HGETALL', candidates))) do
  local since, expiry, lease = stored:match('(%d+) (%d+) ?(%d*)')
  lease = tonumber(lease)
  -- The clock has stepped back.
  if lease and tonumber(expiry) > now() + lease then record(name, since, lease) end
  if not since or (tonumber(expiry) < now() and may_take_over(connected, lease or idle)) then
    redis.call('HDEL', candidates, name)
  else
    local rank = since .. redis.sha1hex(name)
    names[rank] = name
    append(living, rank)
  end
end
table.sort(living)
local is_dealt_to_us = #living > 0 and names[living[index % #living + 1]] == owner
local is_ours = is_dealt_to_us and redis.call('EXISTS', paused) == 0
local processes, dealt = redis.sha1hex(table.concat(living)), is_dealt_to_us and 1 or 0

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
if not epoch then return {processes, dealt} end
return {processes, dealt, tonumber(epoch), is_ours and 1 or 0, last_owner and 1 or 0, is_alone() and 1 or 0}
