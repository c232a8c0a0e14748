-- Finds out whether entries after the position were removed. Records a gap if there may be one, and then halts the
-- cursor or moves it up to the next entry.
--
-- Most trimming takes the oldest entries. XTRIM with ACKED spares those that a group still needs, and so leaves holes
-- between them that only counting shows.
-- Returns {the gap or nil, 1 if it has halted, position, entries read, the entry after the position or nil}, or nil if
--   the ownership has ended.
local gaps, halts_at, only_holes, at = key(), argument(), number() == 1, position()
local stored = redis.call('HMGET', ownership, 'read', 'removed', 'uncounted_since')
local read, gap = tonumber(stored[1]), false

local erased, erased_last, erased_edge = unpack(redis.call('HMGET', losses, 'erased', 'erased_last', 'erased_edge'))
local function without_erased(lost)
  return lost and erased and math.max(0, lost - erased) or lost
end

local function reply(following)
  return { gap, 0, position(), tonumber(redis.call('HGET', ownership, 'read')) or false, following or false }
end

-- Returns whether the cursor halts at it.
local function record_gap(after, before, is_certain, entries)
  gap = table.concat({ now(), after, before or '-', is_certain and 1 or 0, entries or '-' }, ' ')
  redis.call('LPUSH', gaps, gap)
  redis.call('LTRIM', gaps, 0, 99)

  if halts(halts_at, is_certain) then redis.call('HSET', ownership, 'halted', is_certain and 1 or 'possible') end
  return halts(halts_at, is_certain)
end

-- ACKED removes only entries that the groups have read.
local is_a_group_ahead = false
for _, row in ipairs(redis.call('EXISTS', main) == 1 and redis.call('XINFO', 'GROUPS', main) or {}) do
  is_a_group_ahead = is_a_group_ahead or is_before(at, as_table(row)['last-delivered-id'])
end
if only_holes and not is_a_group_ahead then return reply() end

local stream = bounds()
local edge = stream.first and previous(stream.first) or stream.last
if is_before(at, edge) then
  if only_holes then return reply() end
  local lost = erased_edge == edge and 0 or without_erased(read and stream.removed and stream.removed - read)
  -- An XDEL counts as removed too, wherever it struck.
  local counted = lost and lost > 0 and not stream.deleted
  -- Redis 6.2 cannot tell a new stream from a trimmed one.
  local is_new = at == '0-0' and not stream.removed and stream.first
  if lost ~= 0 and not is_new and record_gap(at, stream.first, counted or not stream.first, counted and lost) then
    return { gap, 1, at }
  end
  redis.call('HDEL', ownership, 'uncounted_since')
  move(edge, stream.removed or '')
  forget_erased()
  return reply(stream.entry)
end

-- A new hole means that more has been removed than at the last count.
if stream.removed and stream.removed ~= tonumber(stored[2]) then
  local passed = count_passed(stream, at, read)
  local lost = without_erased(passed and read and passed - read)
  if not lost and erased_last and not is_before(erased_last, at) then lost = 0 end
  local is_certain = lost and lost > 0 and not stream.deleted
  local is_possible = not only_holes and is_a_group_ahead and stream.removed > 0 and (lost or 1) > 0 and at ~= edge
  -- Counting tells how many are missing, but not where they end.
  if (is_certain or is_possible) and record_gap(stored[3] or at, nil, is_certain, is_certain and lost) then
    return { gap, 1, at }
  end
  if passed then
    redis.call('HSET', ownership, 'read', passed, 'removed', stream.removed)
    forget_erased()
    redis.call('HDEL', ownership, 'uncounted_since')
  else
    redis.call('HSETNX', ownership, 'uncounted_since', at)
  end
end

local following = not only_holes and first_after(main, at)
if following then redis.call('HSET', cursors, group, previous(following[1])) end
return reply(following)
