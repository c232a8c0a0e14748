-- Appends records to the steps of entries whose leases hold, each with its outputs.
-- Returns {for each 1 if it is there, or else 0; 1 if any output was staged}.
local refs, statuses, headers, header_count, fields, count = list(), {}, {}, 0, {}, 0
-- As in `outputs.lua`, this fails before the first XADD if the records cannot be written. WAIT needs a write too.
touch(steps)
touch(progress)
local stored, stamp = call_for(refs, { 'HMGET', progress }), string.format('@%d#', now())
local in_room = redis.call('EXISTS', records) == 1 and call_for(refs, { 'HMGET', records }) or {}

local function is_ours(at, owner, deliveries)
  if in_room[at] then
    local stored_deliveries, stored_owner = open_record(in_room[at])
    if stored_owner == owner and stored_deliveries == deliveries then return true end
  end
  return not is_replay(refs[at]) and has_lease(pending_row(refs[at]), owner, deliveries)
end

-- The records of one entry follow each other.
local known, base, tokens, _
for at = 1, #refs do
  local ref, record = refs[at], argument()
  local owner, deliveries, position, idempotency_key, has_outputs, sent_page, token, children = open(argument())
  if ref ~= refs[at - 1] then
    known, base, tokens = 0, nil, nil
    if stored[at] then
      known, base, _, tokens = open(stored[at])
    end
    tokens = tokens and tokens_in(stored[at])
  end
  statuses[at] = (position <= known + 1 and is_ours(at, owner, deliveries)) and 1 or 0
  local is_new = statuses[at] == 1 and position > known
  if is_new then
    known, base = position, base or ref .. stamp
    fields[count + 1], fields[count + 2], count = base .. numeral(position), record, count + 2
    if sent_page then
      fields[count + 1], fields[count + 2], count = base .. sent_page, '', count + 2
    end
    if token then
      tokens = append(tokens or {}, token)
      redis.call('HSET', tallies, token, pack(ref, children, 0, 0, 0))
    end
    local header = tokens and pack(known, base, idempotency_key, unpack(tokens)) or pack(known, base, idempotency_key)
    headers[header_count + 1], headers[header_count + 2], header_count = ref, header, header_count + 2
  end
  if has_outputs then take_outputs(is_new) end
end
call_for(fields, { 'HSET', steps })
call_for(headers, { 'HSET', progress })
return { statuses, has_staged and 1 or 0 }
