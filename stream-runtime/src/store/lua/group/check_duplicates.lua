-- Lets each entry hold its idempotency key, unless that key has succeeded or another unsettled entry holds it.
-- Returns the place and the verdict of each entry that may not simply run: -2 if it may and has steps, -1 if its key
-- has succeeded, or else how many ms to wait for the holder.
local progress = key()
local refs, keys, verdicts, taken = list(), remaining(), {}, {}
local writes, written = with_capacity(2 * #refs), 0
local done, fields = have_succeeded(keys), holder_fields(keys)
local held = redis.call('EXISTS', holders) == 1 and call_for(fields, { 'HMGET', holders }) or {}

local headers = redis.call('EXISTS', progress) == 1 and call_for(refs, { 'HMGET', progress }) or {}

-- Very many copies may ask about one holder, so it is looked up once.
local waits = {}
local function wait_for(holder)
  if waits[holder] == nil then
    local score = score_of(holder)
    local row = not score and not is_replay(holder) and pending(holder)
    -- A holder that waits behind its order key may be waiting for the very entry that asks, so it counts for nothing.
    local can_run = score and score < BEHIND_KEY or row and row[2] ~= WAITING
    local due_in = score and score >= DUE and score < LEASED and score - DUE - now() or 0
    waits[holder] = can_run and math.max(200, math.min(5000, due_in)) or false
  end
  return waits[holder]
end

for at = 1, #refs do
  local ref, field = refs[at], fields[at]
  local holder = taken[field] or held[at]
  local verdict = done[at] and -1 or holder and holder ~= ref and wait_for(holder)
  if not verdict then
    verdict, taken[field], written = headers[at] and -2, ref, written + 2
    writes[written - 1], writes[written] = field, ref
  end
  if verdict then append(append(verdicts, at - 1), verdict) end
end
pass_memory_limit()
call_for(writes, { 'HSET', holders })
return verdicts
