-- Moves entries of the room to the lanes of their keys, and takes back the delivery that `read_to_sort.lua` has
-- counted.
-- Returns how many have moved.
local refs, entries, new_records = list(), {}, {}
pass_memory_limit()
for at, record in ipairs(call_for(refs, { 'HMGET', records })) do
  local ref, counted, new_lane, deliveries, owner, cause, lane, size, failures =
    refs[at], number(), argument(), open_record(record)
  if new_lane == '' and not takes_turns(lane) then new_lane = lane end
  if record then
    if owner == '' and deliveries == counted then deliveries = deliveries - 1 end
    append(append(new_records, ref), pack(deliveries, owner, cause, new_lane, size, failures))
  end
  local score = record and new_lane ~= lane and (score_of(ref) or DUE)
  if score then
    score = score >= BEHIND_KEY and score - BEHIND_KEY + DUE or score >= TURN and due_in_stream_order(ref) or score
    append(entries, { ref, score, new_lane, lane })
  end
end
place(entries, true)
call_for(new_records, { 'HSET', records })
return #entries
