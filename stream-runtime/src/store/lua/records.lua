-- Gives the time, and the record and due time of each member.
local rows = {}
while more() do
  local member = argument()
  rows[#rows + 1] = {redis.call('HGET', errors, member), redis.call('ZSCORE', retry, member)}
end
return {now(), rows}
