-- Makes one pending or waiting entry due now.
-- Returns 'due', or why not: 'absent', 'deleted', 'blocked' (behind its order key) or 'held' (by a live worker).
local id, is_forced = argument(), number() == 1
local row = pending(id)
local ref = (row or score_of(id)) and id or 'replay:' .. id
local score, record = score_of(ref), redis.call('HMGET', records, ref)[1]
local deliveries, owner, cause, lane, size, failures = open_record(record)
if not row and not score then return 'absent' end
if redis.call('HEXISTS', copies, ref) == 0 and not is_replay(ref) and not exists(id) then return 'deleted' end
pass_memory_limit()

if row and row[2] ~= WAITING then
  if row[2] ~= '' and not is_forced and row[3] < idle_of(row[2], 0) then return 'held' end
  redis.call('XCLAIM', main, group, WAITING, 0, id, 'JUSTID')
  deliveries, cause = math.min(row[4], 1e9), 'interrupted'
elseif not score or score >= BEHIND_KEY then
  return 'blocked'
elseif score >= TURN or score < DUE then
  -- An entry that is set aside keeps its turn, and one of format 1 its form.
  if score < DUE then redis.call('ZADD', times, 'LT', now(), ref) end
  return 'due'
elseif owner ~= '' and not is_forced and score > LEASED + now() then
  return 'held'
end
redis.call('HSET', records, ref, pack(deliveries, '', cause, lane, size, failures))
redis.call('ZADD', times, 'LT', DUE + now(), ref)
return 'due'
