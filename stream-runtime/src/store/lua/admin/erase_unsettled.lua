-- Removes all that a group or a cursor has about these entries, and records no loss.
-- Returns {the refs that it has removed, those that a worker has}.
local cursors, ownership, paused = key(), key(), key()
local position, removed, running = redis.call('HMGET', cursors, group)[1], {}, {}
-- Another program's consumer counts as alive for this long.
local FOREIGN_SILENCE = 300000

local function is_running(ref, row, score)
  if position then
    local holder, ends = unpack(redis.call('HMGET', ownership, 'owner', 'ends'))
    return score <= DUE + now() and holder ~= '' and (tonumber(ends) or 0) > now() and redis.call('EXISTS', paused) == 0
  end
  if row and row[2] ~= WAITING then
    local lease = idle_of(row[2], 0)
    return row[2] ~= '' and row[3] < (lease > 0 and lease or FOREIGN_SILENCE)
  end
  return select(2, open_record(redis.call('HMGET', records, ref)[1])) ~= '' and (score or 0) > LEASED + now()
end

pass_memory_limit()
for _, ref in ipairs(remaining()) do
  local row, score = not position and not is_replay(ref) and pending(ref), score_of(ref)
  if row or score then append(is_running(ref, row, score) and running or removed, ref) end
end
complete(removed)
drop_progress(removed)

-- A cursor moves past the entry that has waited. Its owner takes it again, and so forgets that entry.
for _, ref in ipairs(position and removed or {}) do
  if not is_replay(ref) and is_before(position, ref) then
    local read = tonumber(redis.call('HMGET', ownership, 'read')[1])
    redis.call('HSET', cursors, group, ref)
    redis.call('HSET', ownership, 'read', read and read + 1 or '')
  end
  redis.call('HINCRBY', ownership, 'epoch', 1)
end
return { removed, running }
