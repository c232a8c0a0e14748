-- Shared by the scripts that add a run's outputs in the step that settles it.
--
-- An output that cannot be added to its target here goes into that target's staging stream, and so do all later ones
-- until that is empty. `staged` lists those targets, by the time from which a worker may forward their outputs.
-- `staging` has each one's epoch, and after it the last id if its staging stream has ended empty.
-- A target is a stream, a stream's scheduled messages, or a group's signals.
-- KEYS: staged set, staging hash, then for each target: its staging stream, and its own keys if they are in this slot.
-- ARGV: 1 to pass the memory limit, a new epoch, how many targets there are, then for each: its name, 1 if its own keys
--   are given, and 'fields' for a stream, 'change' for scheduled messages or 'signal'.
local staged, staging, passes_memory_limit, new_epoch = key(), key(), number() == 1, argument()
local targets, has_staged = {}, false

-- A script does not roll back, so whatever could fail between the first XADD and the settling has to fail here. None of
-- these commands changes anything.
if passes_memory_limit then pass_memory_limit() end
redis.call('ZADD', staged, 'XX', 0, '')
redis.call('HSET', staging, '', '')
redis.call('HDEL', staging, '')
redis.call('ZREM', times, '')
redis.call('HDEL', records, '')
redis.call('HDEL', copies, '')

for at = 1, number() do
  local target = { name = argument(), queue = key() }
  target.is_empty = redis.call('XLEN', target.queue) == 0
  local has_keys = number() == 1
  target.field = argument()
  target.key = has_keys and target.field == 'fields' and key()
  target.schedule = has_keys and target.field == 'change' and schedule_keys()
  target.signals = has_keys and target.field == 'signal' and signal_keys()
  -- Arguments are text, and this spares converting each output's.
  targets[tostring(at)] = target
end

-- Ids go on from the last one, since the target skips all that are not above its mark for that epoch.
local function begin_staging(target, fields)
  local field = 'epoch:' .. target.name
  local epoch, millis, sequence = (redis.call('HMGET', staging, field)[1] or ''):match('(%x+) (%d+)-(%d+)')
  local is_early = epoch and now() <= tonumber(millis)
  local id = is_early and string.format('%s-%d', millis, sequence + 1) or string.format('%d-0', now())
  if is_error(redis.pcall('XADD', target.queue, id, target.field, fields)) then
    -- An empty stream that has had later ids is not the one that the epoch was for.
    redis.call('XADD', target.queue, '*', target.field, fields)
    epoch = nil
  end
  redis.call('HSET', staging, field, epoch or new_epoch)
  target.is_empty = false
end

local function stage(target, fields)
  if target.field == 'change' then
    -- A delay counts from now, and not from when the change is forwarded.
    local name, when, message = cmsgpack.unpack(fields)
    fields = cmsgpack.pack(name, when ~= '' and string.format('%.0f', due_time(when)) or '', message)
  end
  if target.is_empty then
    begin_staging(target, fields)
  else
    redis.call('XADD', target.queue, '*', target.field, fields)
  end
  if not target.is_listed then redis.call('ZADD', staged, 'NX', now(), target.name) end
  target.is_listed, has_staged = true, true
end

local function add_directly(target, fields)
  if target.key then return not is_error(redis.pcall('XADD', target.key, '*', cmsgpack.unpack(fields))) end
  if target.signals then return (pcall(deliver, target.signals, fields)) end
  if not target.schedule or not pcall(change_schedule, target.schedule, fields) then return false end
  pcall(renew_quiet, target.schedule)
  return true
end

-- Takes a list that has for each output its target's number, and its fields or its change. Adds them if `is_wanted`.
local function take_outputs(is_wanted)
  local from, to = list_bounds()
  for at = from, is_wanted and to or 0, 2 do
    local target, fields = targets[ARGV[at]], ARGV[at + 1]
    if not (target.is_empty and add_directly(target, fields)) then stage(target, fields) end
  end
end
