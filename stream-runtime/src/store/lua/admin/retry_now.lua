-- Makes one pending entry due now.
-- Returns 'due', or why not: 'absent', 'deleted', 'blocked' (behind its order key) or 'held' (by a live worker).
local id, is_forced, time = argument(), number() == 1, now()
local ref = pending(main, id) and id or 'replay:' .. id
local stream = locate(ref)
local row = pending(stream, id)
pass_memory_limit()

if not row then
  -- What a cursor retries has a due time, and is not pending.
  for _, waiting in ipairs({id, 'replay:' .. id}) do
    if redis.call('ZSCORE', retry, waiting) then
      redis.call('ZADD', retry, time, waiting)
      return 'due'
    end
  end
  return 'absent'
end
if not exists(stream, id) then return 'deleted' end
if row[2] == WAITING then
  if not redis.call('ZSCORE', retry, ref) then return 'blocked' end
elseif row[2] ~= '' and not is_forced and row[3] < idle_of(row[2], 0) then
  return 'held'
end
-- An entry that is set aside has a negative score, and keeps its turn.
redis.call('ZADD', retry, 'LT', time, ref)
redis.call('XCLAIM', stream, group, WAITING, 0, id, 'JUSTID')
return 'due'
