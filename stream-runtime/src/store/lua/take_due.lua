-- Delivers waiting entries that are due. Also gives the milliseconds until the next one is.
local count, time, taken = number(), now(), {}

for _, member in ipairs(redis.call('ZRANGEBYSCORE', retry, '-inf', time, 'LIMIT', 0, count)) do
  if bytes_left <= 0 then break end
  local stream, id = locate(member)
  local row = pending_row(stream, id)
  if row and row[2] == WAITING then
    deliver(member, row[4] + 1)
  elseif not row then
    if exists(stream, id) then forget({member}) else report_lost(member) end
  end
  append(taken, member)
end
local reply = delivered()
call_for(taken, {'ZREM', retry})

local due = redis.call('ZRANGE', retry, 0, 0, 'WITHSCORES')[2]
return {reply, due and math.max(0, due - time) or false}
