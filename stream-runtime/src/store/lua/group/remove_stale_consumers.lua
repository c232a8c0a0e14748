-- Shows that this consumer is alive, deletes consumers that hold nothing and have been silent for twice their `idle`,
-- and removes a sample of the records whose entries or consumers are gone.
local holders, shares, consumer, mode, idle = key(), key(), ours.consumer, ours.mode, ours.idle
local has_consumer, deleted, has_consumer_without_terms = {}, 0, false
-- The error of a missing group has no rows.
for _, row in ipairs(redis.pcall('XINFO', 'CONSUMERS', main, group)) do
  local other = as_table(row)
  local lease, its_mode = idle_of(other.name, idle)
  local is_silent = other.name ~= consumer and other.idle >= 2 * lease
  if is_silent and other.pending == 0 and deleted < 1000 then
    redis.pcall('XGROUP', 'DELCONSUMER', main, group, other.name)
    deleted = deleted + 1
  else
    has_consumer[process_of(other.name)] = true
  end
  has_consumer_without_terms = has_consumer_without_terms
    or (its_mode == 'unknown' and not is_silent and other.name ~= WAITING)
end
-- Before Redis 7.2 only a read of history counts as a sign of life. This one can find nothing.
redis.pcall('XREADGROUP', 'GROUP', group, consumer, 'STREAMS', main, '18446744073709551615-0')

if mode ~= '' then
  record_terms(consumer, idle, mode)
  note_format(has_consumer_without_terms)
end
for _, field in ipairs(redis.pcall('HRANDFIELD', info, 64)) do
  local process = field:match('^terms:(.*)')
  local terms = process and not has_consumer[process] and select(2, recorded_terms(process))
  -- A process that has just joined may have no consumer yet.
  if terms and math.abs(now() - terms.time) > 2 * terms.idle then redis.call('HDEL', info, field) end
end

-- Those that are due next may be the first of a lane, and hold up all behind them.
local sample, stale = redis.call('HRANDFIELD', records, 32), {}
for _, ref in ipairs(sample[1] and scored(DUE, LEASED - 1, 32) or {}) do
  append(sample, ref)
end
for _, ref in ipairs(sample) do
  if not is_replay(ref) and has_left_another_way(ref, pending(ref)) then append(stale, ref) end
end
leave_room(stale)
for field, ref in pairs(as_table(redis.call('HRANDFIELD', holders, 64, 'WITHVALUES'))) do
  if not is_unsettled(ref) then redis.call('HDEL', holders, field) end
end

for _, process in ipairs(redis.call('HRANDFIELD', shares, 16)) do
  local ends, lease = cmsgpack.unpack(redis.call('HMGET', shares, process)[1])
  if ends + 2 * lease < now() then redis.call('HDEL', shares, process) end
end
