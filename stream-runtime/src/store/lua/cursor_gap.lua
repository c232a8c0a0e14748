-- Called when the entry at the position is gone. Records a gap if there may be one, and then halts or moves up to the
-- first entry. Gives the gap, the position, its count, and that entry.
local gaps, halts = key(), number() == 1
local stream, at = bounds(), position()
local read, edge = tonumber(redis.call('HGET', turn, 'read')), stream.first and previous(stream.first) or stream.last

local gap = false
if before(at, edge) then
  local lost = read and stream.removed and stream.removed - read
  -- An XDEL counts as removed too, wherever it struck.
  local counted = lost and lost > 0 and not stream.deleted
  -- Redis 6.2 cannot tell a new stream from a trimmed one.
  local is_new = at == '0-0' and not stream.removed and stream.first
  if lost ~= 0 and not is_new then
    local certain = counted or not stream.first
    gap = table.concat({now(), at, stream.first or '-', certain and 1 or 0, counted and lost or '-'}, ' ')
    redis.call('LPUSH', gaps, gap)
    redis.call('LTRIM', gaps, 0, 99)
    redis.call('DEL', errors, retry)
  end
  if gap and halts then
    redis.call('HSET', turn, 'halted', 1)
    return {gap, at}
  end
  move(edge, stream.removed or '')
end
return {gap, position(), redis.call('HGET', turn, 'read'), edge == position() and stream.entry or false}
