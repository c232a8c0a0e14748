-- Makes entries due that have a marker in the pending list and nothing in the room, as after an eviction.
pass_memory_limit()
while has_more_arguments() do
  local id = argument()
  local row = pending(id)
  if
    row
    and row[2] == WAITING
    and redis.call('ZADD', times, 'NX', DUE + now(), id) == 1
    and redis.call('HEXISTS', records, id) == 0
  then
    redis.call('HSET', records, id, pack(open_record(false)))
  end
end
