-- Moves entries to the waiting consumer, each with its due time. Gives a standing for each.
local time, standings = now(), {}

while more() do
  local member, owner, deliveries = argument(), argument(), number()
  local kept_deliveries, delay, record, ticket = number(), number(), argument(), argument()
  local stream, id = locate(member)
  local row = pending(stream, id)
  local ours, standing = leased(row, owner, deliveries), 'lost'
  if (ours or not row) and not exists(stream, id) then
    standing = 'trimmed'
  elseif ours then
    -- A script that has written may pass the memory limit.
    renew(stream, id, owner)
    if record ~= '' then redis.call('HSET', errors, member, record) end
    if ticket ~= '' then redis.call('ZADD', order, 0, ticket) end
    if ticket == '' or first_ticket(key_of(ticket)) == ticket then redis.call('ZADD', retry, time + delay, member) end
    -- Last, so that an error above leaves the lease as it was.
    redis.call('XCLAIM', stream, group, WAITING, 0, id, 'RETRYCOUNT', kept_deliveries, 'JUSTID')
    standing = 'held'
  elseif not row then
    forget({member})
  end
  standings[#standings + 1] = standing
end
return standings
