-- Shared by the scripts that hand out entries of the room. Each takes four places in the reply: ref, deliveries,
-- failures and fields, which are nil if it is lost. A list for each entry would cost the server far more.
local bytes_left = number()
local handed_out, rows, lost, updates, leased, handed_count, leased_count = {}, {}, {}, {}, {}, 0, 0
local room_size = redis.call('HLEN', records)
local are_all_copied = redis.call('HLEN', copies) >= math.max(room_size, redis.call('ZCARD', times))

-- While each entry in the room has its marker or is known to have none, no marker needs to be looked up.
local are_markers_whole
local function is_stale(ref)
  if are_markers_whole == nil then
    are_markers_whole = (holder_counts()[WAITING] or 0) + redis.call('ZCARD', unlisted) == room_size
  end
  return not are_markers_whole and not is_replay(ref) and has_left_another_way(ref, pending_row(ref))
end

-- Only saves time, and must come before anything is handed out.
local function prepare_to_lease(count)
  handed_out, rows = with_capacity(count), with_capacity(4 * count)
  updates, leased = with_capacity(2 * count), with_capacity(2 * count)
end

-- Returns false if the entry has no copy and has been trimmed.
local function hand_out(ref, deliveries, size, failures)
  local fields = not are_all_copied and redis.call('HEXISTS', copies, ref) == 0 and (copy_from_stream(ref) or '')
  if fields == '' then
    append(lost, ref)
    return false
  end
  local last = 4 * handed_count
  handed_count, bytes_left = handed_count + 1, bytes_left - (fields and #fields or size)
  handed_out[handed_count] = ref
  rows[last + 1], rows[last + 2], rows[last + 3], rows[last + 4] = ref, deliveries, failures ~= '' and failures, fields
  return true
end

-- Entries that have failed together mostly have equal records, so each of those is opened and packed only once.
local opened = {}
local function record_as_table(stored)
  if not opened[stored] then
    local deliveries, holder, cause, lane, size, failures = open_record(stored)
    opened[stored] =
      { deliveries = deliveries, owner = holder, cause = cause, lane = lane, size = size, failures = failures }
  end
  return opened[stored]
end

-- The end of its lease becomes its due time, so it comes back by itself if we die. It leaves a lane that takes turns.
local lease_end
local function lease(consumer, duration, ref, record, deliveries)
  if not hand_out(ref, deliveries, record.size, record.failures) then return false end
  lease_end = lease_end or string.format('%d', LEASED + now() + duration)
  if not record.leased then
    local lane = takes_turns(record.lane) and '' or record.lane
    record.leased = pack(deliveries, consumer, record.cause, lane, record.size, record.failures)
  end
  local last = 2 * leased_count
  leased[last + 1], leased[last + 2], updates[last + 1], updates[last + 2] = lease_end, ref, ref, record.leased
  leased_count = leased_count + 1
  return true
end

-- Makes the changes that were collected, and returns the rows.
local function finish_handing_out()
  pass_memory_limit()
  call_for(updates, { 'HSET', records })
  call_for(leased, { 'ZADD', times })
  local stored = call_for(handed_out, { 'HMGET', copies })
  for at = 1, handed_count do
    rows[4 * at] = rows[4 * at] or stored[at]
  end
  record_losses(lost)
  for _, ref in ipairs(lost) do
    append(append(append(append(rows, ref), 0), false), false)
  end
  return rows
end
