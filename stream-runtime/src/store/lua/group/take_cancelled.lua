-- Goes through the entries that an operator has cancelled: forgets those that are settled, and leases those that wait,
-- so that their dead letters can be written. A cursor's owner writes its own.
-- Returns {the rows of those, the refs of the ones that a worker has}.
local cancelled, cursors, owner, lease_time = key(), key(), argument(), number()
local position = redis.pcall('HMGET', cursors, group)[1]
local held, leave, close_up = {}, departures()
for _, ref in ipairs(has_more_arguments() and remaining() or redis.call('HRANDFIELD', cancelled, 512)) do
  local record = redis.call('HMGET', records, ref)[1]
  local deliveries, holder, cause, lane, size, failures = open_record(record)
  if not is_unsettled(ref) and not (position and not is_replay(ref) and is_before(position, ref)) then
    redis.call('HDEL', cancelled, ref)
  elseif position or not record or bytes_left <= 0 or (holder ~= '' and (score_of(ref) or 0) > LEASED + now()) then
    append(held, ref)
  elseif
    lease(owner, lease_time, ref, math.max(deliveries - 1, 0), cause, takes_turns(lane) and '' or lane, size, failures)
  then
    if takes_turns(lane) then leave(lane, ref) end
  end
end
local taken = finish_handing_out()
close_up()
return { taken, held }
