-- Forgets a page of the keys that have come to rest, and checks a sample of the slots against their entries' leases.
-- Returns 1 if there may be more to do.
local PAGE, summary = 1000, redis.pcall('XPENDING', main, group)
local oldest, first_unlisted = summary[2], redis.call('ZRANGE', unlisted, '-', '(r', 'BYLEX', 'LIMIT', 0, 1)[1]
if first_unlisted and (not oldest or is_before(ref_in('', first_unlisted), oldest)) then
  oldest = ref_in('', first_unlisted)
end

-- A key's newest entry is remembered while an earlier one may still come, or that would run with a stale payload.
local names = redis.call('ZRANGE', key_times, '-inf', oldest and now() or '+inf', 'BYSCORE', 'LIMIT', 0, PAGE)
local ended, postponed = {}, {}
for at, state in ipairs(call_for(names, { 'HMGET', key_states })) do
  local newest, due = select(5, open(state or ''))
  if debounce and newest and oldest and not is_before(newest, oldest) then
    append(append(postponed, math.ceil(now() + math.max(500, (now() - due) / 4))), names[at])
  elseif not state or state_end(open(state)) <= now() then
    append(ended, names[at])
  end
end
pass_memory_limit()
call_for(ended, { 'HDEL', key_states })
call_for(ended, { 'ZREM', key_times })
call_for(postponed, { 'ZADD', key_times })

-- Every script that ends a lease frees its slot, but a plain XACK does not.
local function has_a_lease(ref)
  local record = redis.call('HMGET', records, ref)[1]
  if record then return select(2, open_record(record)) ~= '' end
  local row = not is_replay(ref) and pending(ref)
  return row and row[2] ~= WAITING
end
local stale = {}
for _, field in ipairs(redis.call('HRANDFIELD', slots, 16)) do
  if not takes_turns(field) and not has_a_lease(field) then append(stale, field) end
end
release_slots(stale)
return (stale[1] or #ended + #postponed / 2 == PAGE) and 1 or 0
