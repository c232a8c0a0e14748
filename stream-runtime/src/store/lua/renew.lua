-- Resets the idle time of entries whose lease holds. Gives a standing for each.
local stream, standings = key(), {}

while more() do
  local id, owner, deliveries = argument(), argument(), number()
  local row = pending(stream, id)
  local ours, standing = leased(row, owner, deliveries), 'lost'
  if (ours or not row) and not exists(stream, id) then
    -- Claiming it would drop it from the pending list, and a crash would then lose it unreported.
    standing = ours and 'trimmed' or 'vanished'
  elseif ours then
    renew(stream, id, owner)
    standing = 'held'
  end
  standings[#standings + 1] = standing
end
return standings
