-- Makes waiting entries due that have lost their due time, as after an eviction.
local time = now()
pass_memory_limit()
while has_more_arguments() do
  local ref = argument()
  local row = pending(locate(ref))
  if row and row[2] == WAITING then redis.call('ZADD', retry, 'NX', time, ref) end
end
