-- Shows that this consumer is alive, deletes consumers that hold nothing and have been silent for twice their `idle`, and
-- removes a sample of the records whose entries or consumers are gone.
local consumer, mode, idle = ours.consumer, ours.mode, ours.idle
local has_consumer = {}

for _, stream in ipairs({main, replay}) do
  local deleted = 0
  -- The error of a missing group has no rows.
  for _, row in ipairs(redis.pcall('XINFO', 'CONSUMERS', stream, group)) do
    local other = as_table(row)
    local is_empty = other.pending == 0 and other.name ~= consumer
    if is_empty and deleted < 1000 and other.idle >= 2 * idle_of(other.name, idle) then
      redis.pcall('XGROUP', 'DELCONSUMER', stream, group, other.name)
      deleted = deleted + 1
    else
      has_consumer[process_of(other.name)] = true
    end
  end
end

-- Before Redis 7.2 only a read of history counts as a sign of life. This one can find nothing.
redis.pcall('XREADGROUP', 'GROUP', group, consumer, 'STREAMS', main, '18446744073709551615-0')
if mode ~= '' then record_terms(consumer, idle, mode) end

for _, field in ipairs(redis.pcall('HRANDFIELD', info, 64)) do
  local process = field:match('^terms:(.*)')
  local terms = process and not has_consumer[process] and select(2, recorded_terms(process))
  -- A process that has just joined may have no consumer yet.
  if terms and math.abs(now() - terms.time) > 2 * terms.idle then redis.call('HDEL', info, field) end
end
for _, ref in ipairs(redis.call('HRANDFIELD', errors, 64)) do
  if not pending(locate(ref)) and not redis.call('ZSCORE', retry, ref) then remove_records({ref}) end
end
for record, ref in pairs(as_table(redis.call('HRANDFIELD', holders, 64, 'WITHVALUES'))) do
  if not pending(locate(ref)) then redis.call('HDEL', holders, record) end
end
