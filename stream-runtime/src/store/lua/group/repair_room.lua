-- Gives a page of the room's entries what they lack: a copy for which the server had no memory, or an evicted due time.
-- Returns {the place to go on from, 1 at the end}.
local from, has_room, bytes_left = argument(), has_room_for_copies(), 2097152
if not has_room and redis.call('ZCARD', times) >= redis.call('HLEN', records) then return { '0', 1 } end
local place_after, page = unpack(redis.call('HSCAN', records, from, 'COUNT', 256))
for at = 1, #page, 2 do
  local ref, deliveries, owner, cause, lane, _, failures = page[at], open_record(page[at + 1])
  redis.call('ZADD', times, 'NX', owner == '' and DUE + now() or LEASED + now() + ours.idle, ref)
  local copy = has_room and redis.call('HEXISTS', copies, ref) == 0 and copy_from_stream(ref)
  if copy then
    redis.call('HSET', copies, ref, copy)
    redis.call('HSET', records, ref, pack(deliveries, owner, cause, lane, #copy, failures))
    bytes_left = bytes_left - #copy
    if bytes_left <= 0 then return { from, 0 } end
  end
end
return { place_after, place_after == '0' and 1 or 0 }
