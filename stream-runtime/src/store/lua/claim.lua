-- Delivers listed entries that nobody has touched since the listing. Also gives how many of them it got to.
local min_idle, increment = number(), number()
local looked_at = 0

while more() and bytes_left > 0 do
  local member, owner, deliveries = argument(), argument(), number()
  local row = pending_row(locate(member))
  -- An entry released by XNACK has no owner, and may have a count beyond Lua's integers.
  if row and row[2] == '' then
    deliver(member, math.min(row[4], 1e9) + 1)
  elseif leased(row, owner, deliveries) and row[3] >= min_idle then
    deliver(member, deliveries + increment)
  end
  looked_at = looked_at + 1
end
return {delivered(), looked_at}
