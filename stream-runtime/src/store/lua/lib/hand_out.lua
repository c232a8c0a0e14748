-- Shared by the scripts that hand out entries of the room. Each takes four places in the reply: ref, deliveries,
-- failures and fields, which are nil if it is lost. A list for each entry would cost the server far more.
local bytes_left = number()
local handed_out, rows, lost, updates, leased = {}, {}, {}, {}, {}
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

-- Returns false if the entry has no copy and has been trimmed.
local function hand_out(ref, deliveries, size, failures)
  local fields = not are_all_copied and redis.call('HEXISTS', copies, ref) == 0 and (copy_from_stream(ref) or '')
  if fields == '' then
    append(lost, ref)
    return false
  end
  local count = #handed_out + 1
  handed_out[count], bytes_left = ref, bytes_left - (fields and #fields or size)
  rows[4 * count - 3], rows[4 * count - 2], rows[4 * count - 1], rows[4 * count] =
    ref, deliveries, failures ~= '' and failures, fields
  return true
end

-- The end of its lease becomes its due time, so it comes back by itself if we die.
local lease_end
local function lease(consumer, duration, ref, deliveries, cause, lane, size, failures)
  if not hand_out(ref, deliveries + 1, size, failures) then return false end
  lease_end = lease_end or string.format('%d', LEASED + now() + duration)
  local last = #leased
  leased[last + 1], leased[last + 2] = lease_end, ref
  updates[last + 1], updates[last + 2] = ref, pack(deliveries + 1, consumer, cause, lane, size, failures)
  return true
end

-- Makes the changes that were collected, and returns the rows.
local function finish_handing_out()
  pass_memory_limit()
  call_for(updates, { 'HSET', records })
  call_for(leased, { 'ZADD', times })
  for at, copy in ipairs(call_for(handed_out, { 'HMGET', copies })) do
    rows[4 * at] = rows[4 * at] or copy
  end
  record_losses(lost)
  for _, ref in ipairs(lost) do
    append(append(append(append(rows, ref), 0), false), false)
  end
  return rows
end
