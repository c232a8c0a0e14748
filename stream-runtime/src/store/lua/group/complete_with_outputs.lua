-- For each run whose entries are all still pending, whoever holds them: adds its outputs, and acknowledges them.
-- Returns {for each run 0 if it counts, 1 if only some of its entries are pending, 2 if none is, 3 if none is and some
--   are gone from the stream too; 1 if any output was staged}.
local window, are_last_copies, have_keys = argument(), number() == 1, number() == 1
local COUNTS, PARTLY_PENDING, LATE, GONE = 0, 1, 2, 3
local statuses, refs, tickets, records, all_records = {}, {}, {}, {}, remaining_keys()
local runs, ref_count, records_seen = 0, 0, 0

local function status_of(from, to)
  local count, still_pending, gone = to - from + 1, 0, 0
  for at = from, to do
    local stream, id = locate(ARGV[at])
    if pending_row(stream, id) then
      still_pending = still_pending + 1
    elseif stream == main and not exists(main, id) then
      gone = gone + 1
    end
  end
  if still_pending == count or (are_last_copies and gone == count) then return COUNTS end
  return still_pending > 0 and PARTLY_PENDING or gone > 0 and GONE or LATE
end

-- As in `outputs.lua`, these change nothing, and fail before the first XADD if the settling would.
redis.call('XACK', main, group, '0-0')
redis.call('XACK', replay, group, '0-0')
if all_records[1] then
  redis.call('HDEL', holders, '')
  if redis.call('EXISTS', all_records[1]) == 0 then redis.call('SET', all_records[1], '1', 'XX') end
end

while has_more_arguments() do
  local from, to = list_bounds()
  local status = status_of(from, to)
  runs = runs + 1
  statuses[runs] = status
  -- Entries that are no longer pending are completed again, which removes what an earlier try may have left.
  if status ~= PARTLY_PENDING then
    for at = from, to do refs[ref_count + at - from + 1] = ARGV[at] end
    ref_count = ref_count + to - from + 1
  end
  if have_keys then
    local its_tickets, record_count = list(), number()
    for _, ticket in ipairs(status ~= PARTLY_PENDING and its_tickets or {}) do append(tickets, ticket) end
    for at = 1, status == COUNTS and record_count or 0 do append(records, all_records[records_seen + at]) end
    records_seen = records_seen + record_count
  end
  take_outputs(status == COUNTS)
end

for _, record in ipairs(records) do redis.call('SET', record, now(), 'PX', window) end
complete(refs)
call_for(records, {'HDEL', holders})
call_for(tickets, {'ZREM', order})
for _, ticket in ipairs(tickets) do wake_first_of_key(key_of(ticket)) end
return {statuses, has_staged and 1 or 0}
