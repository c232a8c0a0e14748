-- Adds each message whose event id has no record, and records its entry's id.
-- Returns for each message the id of its event's first entry.
local stream, window, old_prefix, events = key(), number(), argument(), list()
local ids, old_keys, has_any = call_for(events, { 'HMGET', entry_ids }), with_capacity(#events), false
for at = 1, #events do
  old_keys[at], has_any = old_prefix .. events[at], has_any or ids[at]
end
local end_times = has_any and call_for(events, { 'ZMSCORE', ends }) or {}
-- Format 1 has a key for each event, which expires by itself.
local old_ids = redis.pcall('MGET', unpack(old_keys))

-- These change nothing. They fail before the first XADD if records cannot be written, or memory is full. They also
-- give WAIT something to confirm when every event has its record already.
redis.call('ZADD', ends, 'XX', 0, '')
redis.call('HSET', entry_ids, '', '')
redis.call('HDEL', entry_ids, '')

local added, new_ids, new_ends, count, refusal = {}, with_capacity(2 * #events), with_capacity(2 * #events), 0, nil
local end_time, first_message, unpack_fields = string.format('%d', now() + window), argument_at, cmsgpack.unpack
for at = 1, #events do
  local event, id = events[at], ids[at]
  id = added[event] or (id and end_times[at] and tonumber(end_times[at]) >= now() and id) or (not id and old_ids[at])
  -- A shorter window holds at once for the records of a longer one.
  if not id or tonumber(id:match('^%d+')) + window < now() then
    id = redis.pcall('XADD', stream, '*', unpack_fields(ARGV[first_message + at]))
    if type(id) == 'table' then
      refusal = id
      break
    end
    added[event], count = id, count + 2
    new_ids[count - 1], new_ids[count], new_ends[count - 1], new_ends[count] = event, id, end_time, event
  end
  ids[at] = id
end
call_for(new_ids, { 'HSET', entry_ids })
call_for(new_ends, { 'ZADD', ends })
forget_ended(2 * #events)
return refusal or ids
