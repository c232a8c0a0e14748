-- Marks an entry as cancelled, for whoever has it now or later. Returns its ref and 1 if it waits, or nil if there is
-- no such entry.
local cancelled, cursors, id = key(), key(), argument()
local position = redis.call('HMGET', cursors, group)[1]
local is_ahead_of_cursor = position and is_before(position, id) and exists(id)
local ref = (is_ahead_of_cursor or is_unsettled(id)) and id or is_unsettled('replay:' .. id) and 'replay:' .. id
if not ref then return false end
pass_memory_limit()
redis.call('HSET', cancelled, ref, now())
local record = not position and redis.call('HMGET', records, ref)[1]
return { ref, record and select(2, open_record(record)) == '' and 1 or 0 }
