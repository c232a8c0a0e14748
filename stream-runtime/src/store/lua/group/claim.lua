-- Claims entries from a listing of the pending list, unless they have changed or been renewed since.
-- Returns {the rows of `deliver.lua`, how many of the entries it looked at}.
local min_idle, increment = number(), number()
local looked_at = 0
preview(3, expect)

while has_more_arguments() and bytes_left > 0 do
  local ref, owner, deliveries = argument(), argument(), number()
  local row = pending_row(locate(ref))
  -- An entry released by XNACK has no owner, and may have a count beyond Lua's integers.
  if row and row[2] == '' then
    deliver(ref, math.min(row[4], 1e9) + 1)
  elseif has_lease(row, owner, deliveries) and row[3] >= min_idle then
    deliver(ref, deliveries + increment)
  end
  looked_at = looked_at + 1
end
return {delivered(), looked_at}
