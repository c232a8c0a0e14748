-- Moves entries to the waiting consumer, and records when each is due.
local statuses, records, tickets, due_times, moved, settled = {}, {}, {}, {}, {}, {}
local claims = {[main] = {}, [replay] = {}}

-- Entries that are only handed back keep the order of their stream. A score has room for 4,096 ids in a millisecond.
local function due_in_stream_order(id)
  local millis, sequence = id:match('(%d+)-(%d+)')
  return math.min(millis + math.min(tonumber(sequence), 4095) / 4096, now())
end

preview(8, expect)

while has_more_arguments() do
  local ref, owner, deliveries = argument(), argument(), number()
  local kept_deliveries, delay, record, ticket = number(), number(), argument(), argument()
  local dedupe_record, stream, id = argument(), locate(ref)
  local status, row = lease_status(stream, id, owner, deliveries)
  if status == 'held' then
    if record ~= '' then append(append(records, ref), record) end
    if ticket ~= '' then append(append(tickets, '0'), ticket) end
    local has_not_run = delay == 0 and record == '' and stream == main
    append(moved, {ref, ticket, has_not_run and due_in_stream_order(id) or now() + delay, dedupe_record})
    claims[stream][kept_deliveries] = append(claims[stream][kept_deliveries] or {}, id)
  elseif status == 'lost' and not row then
    append(settled, ref)
  end
  append(statuses, status == 'vanished' and 'trimmed' or status)
end

pass_memory_limit()
if #settled > 0 then remove_records(settled) end
call_for(records, {'HSET', errors})
call_for(tickets, {'ZADD', order})
local first_of_key = {}
for _, entry in ipairs(moved) do
  local ref, ticket, due, dedupe_record = unpack(entry)
  local of = key_of(ticket)
  first_of_key[of] = first_of_key[of] or ticket ~= '' and first_ticket(of)
  if ticket == '' or first_of_key[of] == ticket then
    append(append(due_times, due), ref)
  elseif dedupe_record ~= '' and redis.call('HMGET', holders, dedupe_record)[1] == ref then
    -- An entry that it waits behind may be a copy of it, and must be able to run.
    redis.call('HDEL', holders, dedupe_record)
  end
end
call_for(due_times, {'ZADD', retry})
-- This comes last, so that an error above leaves the leases as they were.
claim_all(claims, WAITING)
return statuses
