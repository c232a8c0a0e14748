-- Makes entries due whose leases in the room are ours, or are those of an ordered partition's earlier owner.
local unused, entries, new_records = number(), {}, {}
pass_memory_limit()
while has_more_arguments() do
  local ref, listed_owner, listed_deliveries = argument(), argument(), number()
  local deliveries, owner, cause, lane, size, failures = open_record(redis.call('HMGET', records, ref)[1])
  local may_be_running = process_of(owner) ~= ours.consumer and select(2, idle_of(owner, 0)) == 'plain'
  if owner == listed_owner and deliveries == listed_deliveries and not may_be_running then
    append(append(new_records, ref), pack(math.max(0, deliveries - unused), '', cause, lane, size, failures))
    append(entries, { ref, due_in_stream_order(ref), lane, lane })
  end
end
place(entries, ours.mode == 'ordered')
call_for(new_records, { 'HSET', records })
return #entries
