-- Reads what a group keeps beside its stream, and checks a sample of its oldest pending entries.
local paused, ownership, staged, old_replays, progress = key(), key(), key(), key(), key()
local key_states, key_limits = key(), key()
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

local consumers, oldest_held, rows = {}, false, redis.pcall('XINFO', 'CONSUMERS', main, group)
for _, row in ipairs(is_error(rows) and {} or rows) do
  local consumer = as_table(row)
  local lease = idle_of(consumer.name, 0)
  append(consumers, { consumer.name, consumer.pending, math.max(consumer.idle, 0), lease })
  local is_at_work = consumer.pending > 0 and consumer.name ~= WAITING and consumer.idle < lease and #consumers <= 200
  local first = is_at_work and pending_between('-', '+', 1, consumer.name)[1]
  if first and (not oldest_held or is_before(first[1], oldest_held)) then oldest_held = first[1] end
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

-- Asked for what lies before its first entry, XREVRANGE walks through the whole stream.
local function newest_until(bound)
  return redis.call('XRANGE', main, '-', bound, 'COUNT', 1)[1]
    and redis.call('XREVRANGE', main, bound, '-', 'COUNT', 1)[1]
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
local recorded = read('HMGET', info, 'dead', 'idle', 'rate', 'cron') or {}
local lost = read('HMGET', losses, 'unread', 'pending', 'erased', 'erased_edge') or {}

-- Under limits for each key, only the first entry of a lane is known to have room.
local parked = count(SET_ASIDE + 1, BEHIND_KEY - 1)
local has_key_limits = parked > 0 or redis.call('EXISTS', slots, key_states, key_limits) > 0
local turns = has_key_limits and count(TURN, SET_ASIDE - 1) + count(SET_ASIDE + 1, SET_ASIDE + now()) or set_aside
local runnable = count(0, now()) + count(DUE, DUE + now()) + count(LEASED, LEASED + now()) + turns

-- Of the latest entries that the group has read, one that is still on its first run says nothing yet.
local failed, judged, latest = 0, 0, in_room > 0 and (group_info(main, group) or {})['last-delivered-id']
for _ = 1, latest and 40 or 0 do
  local entry = bytes < 8388608 and judged < 20 and newest_until(latest)
  if not entry then break end
  local failures = select(6, open_record((read('HMGET', records, entry[1]) or {})[1]))
  local has_failed = (tonumber(failures:match('^%d+')) or 0) > 0
  if has_failed or not pending(entry[1]) then judged = judged + 1 end
  failed, bytes, latest = failed + (has_failed and 1 or 0), bytes + size_of(entry), '(' .. entry[1]
end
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
  runnable,
  { failed, judged },
  oldest_held,
  { lost[3] or 0, lost[4] or false },
  recorded[3] or false,
  recorded[4] or false,
}
