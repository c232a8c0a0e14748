-- Reads what a group keeps beside its stream, and checks a sample of its oldest pending entries.
local paused, ownership, staged, old_replays, progress = key(), key(), key(), key(), key()
local sample, default_dead = number(), argument()

-- A key of another type reads as missing, and is named in the reply.
local wrong_types, is_named = {}, {}
local function read(command, name, ...)
  local reply = redis.pcall(command, name, ...)
  if not is_error(reply) then return reply end
  if not reply.err:find('WRONGTYPE', 1, true) then return redis.call(command, name, ...) end
  is_named[name] = is_named[name] or append(wrong_types, name)
  return false
end
local function count(from, to)
  return read('ZCOUNT', times, from, to) or 0
end

local consumers, rows = {}, redis.pcall('XINFO', 'CONSUMERS', main, group)
for _, row in ipairs(is_error(rows) and {} or rows) do
  local consumer = as_table(row)
  append(consumers, { consumer.name, consumer.pending, math.max(consumer.idle, 0), (idle_of(consumer.name, 0)) })
end

local summary, deleted, bytes = redis.pcall('XPENDING', main, group), 0, 0
for _, row in ipairs(summary[2] and pending_between('-', '+', sample) or {}) do
  if bytes > 4194304 then break end
  if read('HEXISTS', copies, row[1]) ~= 1 then
    local entry = redis.call('XRANGE', main, row[1], row[1])[1]
    if entry then
      bytes = bytes + size_of(entry)
    else
      deleted = deleted + 1
    end
  end
end
local oldest, first_unlisted =
  summary[2] or false, (read('ZRANGE', unlisted, '-', '(r', 'BYLEX', 'LIMIT', 0, 1) or {})[1]
if first_unlisted and (not oldest or is_before(ref_in('', first_unlisted), oldest)) then
  oldest = ref_in('', first_unlisted)
end

-- An entry that has steps may rightly be days old. So it counts only from when it was due.
local sleeping = 0
if (read('HLEN', progress) or 0) > 0 then
  local due = tonumber(redis.call('ZRANGE', times, DUE, DUE + now(), 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2])
  oldest = due and string.format('%d-0', due - DUE) or false
  for _, consumer in ipairs(consumers) do
    for _, row in ipairs(pending_between('-', '+', 32, consumer[1])) do
      if (not oldest or is_before(row[1], oldest)) and redis.call('HEXISTS', progress, row[1]) == 0 then
        oldest = row[1]
      end
    end
  end
  local first, later = count('-inf', DUE + now()), count(DUE + now() + 1, LEASED - 1)
  local samples, IS_STEP = math.min(later, 64), { sleep = 1, signal = 1, children = 1 }
  for at = 0, samples - 1 do
    local rank = first + math.floor(at * later / samples)
    local record = redis.call('HMGET', records, redis.call('ZRANGE', times, rank, rank)[1])[1]
    sleeping = sleeping + (IS_STEP[select(3, open_record(record))] or 0) * later / samples
  end
end

-- Format 1 has negative scores for what is set aside, and only a marker for what is behind its key.
local markers, in_room = holder_counts()[WAITING] or 0, count('-inf', '+inf')
local leased, set_aside = count(LEASED, TURN - 1), count(TURN, BEHIND_KEY - 1) + count('-inf', -1)
local replaying = (read('XLEN', old_replays) or 0) + (read('ZLEXCOUNT', unlisted, '[r', '+') or 0)
local recorded, lost = read('HMGET', info, 'dead', 'idle') or {}, read('HMGET', losses, 'unread', 'pending') or {}
local owner = (read('HMGET', ownership, 'owner') or {})[1]
read('HLEN', records)
read('HLEN', copies)
read('ZCARD', lanes)
return {
  recorded[1] or default_dead,
  tonumber(recorded[2]) or false,
  redis.call('EXISTS', paused),
  redis.call('EXISTS', info),
  owner ~= '' and owner or false,
  consumers,
  (summary[1] or 0) - markers + leased,
  math.max(markers, in_room) - leased - set_aside,
  set_aside,
  math.floor(sleeping + 0.5),
  leased,
  oldest,
  deleted,
  lost[1] or 0,
  lost[2] or 0,
  replaying,
  wrong_types,
  read('ZCARD', staged) or 0,
  redis.call('EXISTS', unpack(remaining_keys())),
}
