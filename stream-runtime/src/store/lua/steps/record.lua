-- Appends records to the steps of entries whose leases hold, each with its outputs.
-- Returns {for each 1 if it is there, or else 0; 1 if any output was staged}.
local refs, statuses, headers, fields, count = list(), {}, {}, {}, 0
local stored = call_for(refs, {'HMGET', progress})
local in_room = redis.call('EXISTS', records) == 1 and call_for(refs, {'HMGET', records}) or {}
-- As in `outputs.lua`, this fails before the first XADD if the records cannot be written. WAIT needs a write too.
redis.call('HDEL', steps, '')
touch(progress)

local function is_ours(at, owner, deliveries)
    local stored_deliveries, stored_owner = open_record(in_room[at])
    if stored_owner == owner and stored_deliveries == deliveries then return true end
    return not is_replay(refs[at]) and has_lease(pending_row(refs[at]), owner, deliveries)
end

for at = 1, #refs do
    local ref, record, owner, deliveries, position, idempotency_key, sent_page, token, children = refs[at], argument(), open(argument())
    local header = headers[ref] or {open(stored[at] or '')}
    local known = header[1] or 0
    statuses[at] = (position <= known + 1 and is_ours(at, owner, deliveries)) and 1 or 0
    local is_new = statuses[at] == 1 and position > known
    if is_new then
        header[1], header[2], header[3], headers[ref] = position, header[2] or string.format('%s@%d#', ref, now()), idempotency_key, header
        fields[count + 1], fields[count + 2], count = header[2] .. position, record, count + 2
        if sent_page > 0 then fields[count + 1], fields[count + 2], count = header[2] .. sent_page, '', count + 2 end
        if token ~= '' then redis.call('HSET', tallies, append(header, token)[#header], pack(ref, children, 0, 0, 0)) end
    end
    take_outputs(is_new)
end
call_for(fields, {'HSET', steps})
fields = {}
for ref, header in pairs(headers) do append(append(fields, ref), pack(unpack(header))) end
call_for(fields, {'HSET', progress})
return {statuses, has_staged and 1 or 0}
