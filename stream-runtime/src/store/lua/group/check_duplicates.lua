-- Lets each entry hold its idempotency key, unless that key has succeeded or another pending entry holds it.
-- Returns for each entry 0 if it may run, -1 if its key has succeeded, or else how many ms to wait for the holder.
local refs, verdicts, taken, writes = list(), {}, {}, {}
local records, done = read_records(number())
local held = call_for(records, {'HMGET', holders})

-- Very many copies may ask about one holder, so it is looked up once.
local waits = {}
local function wait_for(holder)
  if waits[holder] == nil then
    local row, due = pending(locate(holder)), redis.call('ZSCORE', retry, holder)
    -- A holder that waits behind its order key may be waiting for the very entry that asks, so it counts for nothing.
    local can_run = row and (due or row[2] ~= WAITING)
    waits[holder] = can_run and math.max(200, math.min(5000, due and due - now() or 0)) or false
  end
  return waits[holder]
end

for at = 1, #refs do
  local ref, record = refs[at], records[at]
  local holder = taken[record] or held[at]
  if done[at] then
    verdicts[at] = -1
  elseif holder and holder ~= ref and wait_for(holder) then
    verdicts[at] = wait_for(holder)
  else
    local last = #writes
    verdicts[at], taken[record], writes[last + 1], writes[last + 2] = 0, ref, record, ref
  end
end

pass_memory_limit()
call_for(writes, {'HSET', holders})
return verdicts
