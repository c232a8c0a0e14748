-- Goes through the entries that an operator has cancelled: forgets those that are settled, and leases those that wait,
-- so that their dead letters can be written. A cursor's owner writes its own.
-- Returns {the rows of those, the refs of the ones that a worker has}.
local cancelled, cursors, owner, lease_time = key(), key(), argument(), number()
local position = redis.pcall('HMGET', cursors, group)[1]
local held, leave, close_up = {}, departures()
for _, ref in ipairs(has_more_arguments() and remaining() or redis.call('HRANDFIELD', cancelled, 512)) do
  local stored = redis.call('HMGET', records, ref)[1]
  local record = record_as_table(stored)
  if not is_unsettled(ref) and not (position and not is_replay(ref) and is_before(position, ref)) then
    redis.call('HDEL', cancelled, ref)
  elseif
    position
    or not stored
    or bytes_left <= 0
    or (record.owner ~= '' and (score_of(ref) or 0) > LEASED + now())
  then
    append(held, ref)
  elseif lease(owner, lease_time, ref, record, math.max(record.deliveries, 1)) then
    if takes_turns(record.lane) then leave(record.lane, ref) end
  end
end
local taken = finish_handing_out()
close_up()
return { taken, held }
