-- Adds each message whose event id has no record, and records its entry's id.
-- Returns for each message the id of its event's first entry.
local stream, window, old_prefix, events = key(), number(), argument(), list()
local ids, end_times = call_for(events, { 'HMGET', entry_ids }), call_for(events, { 'ZMSCORE', ends })

-- These change nothing. They fail before the first XADD if records cannot be written, or memory is full. They also
-- give WAIT something to confirm when every event has its record already.
redis.call('ZADD', ends, 'XX', 0, '')
redis.call('HSET', entry_ids, '', '')
redis.call('HDEL', entry_ids, '')

local added, new_ids, new_ends, end_time, refusal = {}, {}, {}, string.format('%d', now() + window), nil
for at, event in ipairs(events) do
  local fields = argument()
  local id = added[event] or (end_times[at] and tonumber(end_times[at]) >= now() and ids[at])
  -- Format 1 has a key for each event, which expires by itself.
  id = id or (not ids[at] and redis.pcall('MGET', old_prefix .. event)[1])
  -- A shorter window holds at once for the records of a longer one.
  if not id or tonumber(id:match('^%d+')) + window < now() then
    id = redis.pcall('XADD', stream, '*', cmsgpack.unpack(fields))
    if is_error(id) then
      refusal = id
      break
    end
    added[event] = id
    append(append(new_ids, event), id)
    append(append(new_ends, end_time), event)
  end
  ids[at] = id
end
call_for(new_ids, { 'HSET', entry_ids })
call_for(new_ends, { 'ZADD', ends })
forget_ended(2 * #events)
return refusal or ids
