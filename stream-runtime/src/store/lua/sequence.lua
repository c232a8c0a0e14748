-- For each ticket: 0 if no entry of its key waits, 1 if it is itself the first that does, and 2 if an earlier one does.
-- Gives nil unless this process has the partition to itself.
if not has_turn(argument()) or not is_alone() then return false end

local verdicts = {}
if redis.call('EXISTS', order) == 1 then
  while more() do
    local ticket = argument()
    local first = redis.call('ZRANGEBYLEX', order, '[' .. key_of(ticket), '[' .. ticket, 'LIMIT', 0, 1)[1]
    append(verdicts, not first and 0 or first == ticket and 1 or 2)
  end
end
return verdicts
