-- Claims entries from a listing of the pending list, unless they have changed or been renewed since.
-- Returns {rows as those of `hand_out.lua`, how many of the entries it looked at}.
local old_failures, consumer, bytes_left, min_idle, increment = key(), argument(), number(), number(), number()
local rows, lost, ids_by_count, looked_at = {}, {}, {}, 0
local has_old_failures = redis.call('EXISTS', old_failures) == 1
preview(3, expect)
while has_more_arguments() and bytes_left > 0 do
  local id, owner, deliveries = argument(), argument(), number()
  local row = pending_row(id)
  -- An entry released by XNACK has no owner, and may have a count beyond Lua's integers.
  if row and (row[2] == '' or (has_lease(row, owner, deliveries) and row[3] >= min_idle)) then
    local entry, count, last = entry_of(id), row[2] == '' and math.min(row[4], 1e9) + 1 or deliveries + increment, #rows
    -- One string costs the server and the client far less than a list of them.
    local fields = entry and pack(entry[2]) or false
    -- A worker of format 1 has left the failures of what it held in a hash of their own.
    local failures = has_old_failures and redis.call('HMGET', old_failures, id)[1]
    rows[last + 1], rows[last + 2], rows[last + 3], rows[last + 4] = id, count, failures, fields
    if entry then
      ids_by_count[count] = append(ids_by_count[count] or {}, id)
    else
      append(lost, id)
    end
    bytes_left = bytes_left - #(fields or '')
  end
  looked_at = looked_at + 1
end
for count, ids in pairs(ids_by_count) do
  call_for(ids, { 'XCLAIM', main, group, consumer, 0 }, { 'RETRYCOUNT', count, 'JUSTID' })
end
record_losses(lost)
return { rows, looked_at }
