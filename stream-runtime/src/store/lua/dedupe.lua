-- For each entry: 0 if it may run, -1 if its key has succeeded, or else how many milliseconds to wait for the entry
-- that holds its key. The remaining keys are their records.
local members, idempotency_keys, records, verdicts, taken, writes = list(), list(), {}, {}, {}, {}
for at = 1, #members do records[at] = key() end
local done, held = call_for(records, {'MGET'}), call_for(idempotency_keys, {'HMGET', holders})

for at, member in ipairs(members) do
  local name = idempotency_keys[at]
  local holder = taken[name] or held[at]
  if done[at] then
    verdicts[at] = -1
  elseif holder and holder ~= member and pending(locate(holder)) then
    local due = redis.call('ZSCORE', retry, holder)
    verdicts[at] = math.max(200, math.min(5000, due and due - now() or 0))
  else
    verdicts[at], taken[name] = 0, member
    append(append(writes, name), member)
  end
end

-- A script that has written may pass the memory limit.
redis.call('ZREM', retry, '')
call_for(writes, {'HSET', holders})
return verdicts
