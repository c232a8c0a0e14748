-- Hands out the first replayed letter in the room, or the entry of the stream that waits there.
local ref = waiting_entry()
if number() == 1 then
  local member = redis.call('ZRANGE', unlisted, '[r', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  ref = member and ref_in('', member)
end
if ref and not is_ahead(ref) then
  leave_room({ ref })
elseif ref then
  hand_out(ref, 1, select(5, open_record(redis.call('HMGET', records, ref)[1])))
end
return finish_handing_out()
