-- Moves entries that have not run to the waiting consumer, each with the next turn of its key.
local FIRST_TURN = -2 ^ 52
local statuses, scores, last_turns, claims = {}, {}, {}, {[main] = {}, [replay] = {}}
preview(4, expect)

local current = current_turn()
if not current then
  current = FIRST_TURN
  redis.call('UNLINK', turns)
end

while has_more_arguments() do
  local ref, owner, deliveries, of = argument(), argument(), number(), argument()
  local stream, id = locate(ref)
  local status = lease_status(stream, id, owner, deliveries)
  if status == 'held' then
    local last = last_turns[of] or tonumber(redis.call('ZSCORE', turns, of)) or current
    last_turns[of] = math.max(last, current) + 1
    append(append(scores, as_score(last_turns[of])), ref)
    claims[stream][deliveries - 1] = append(claims[stream][deliveries - 1] or {}, id)
  end
  append(statuses, status == 'vanished' and 'trimmed' or status)
end

local keys = {}
for of, turn in pairs(last_turns) do append(append(keys, as_score(turn)), of) end
pass_memory_limit()
call_for(scores, {'ZADD', retry})
call_for(keys, {'ZADD', turns})
-- A worker without `fair_by` runs what is set aside, and does not clean up.
redis.call('PEXPIRE', turns, 86400000)
-- This comes last, so that an error above leaves the leases as they were.
claim_all(claims, WAITING)
return statuses
