-- Adds an entry's outputs and moves past it, unless the position is past it already.
local ref, read, window, dedupe_record = argument(), argument(), argument(), key()
local stream, id = locate(ref)

-- This changes nothing, and fails before the first XADD if the record cannot be written.
if dedupe_record and redis.call('EXISTS', dedupe_record) == 0 then redis.call('SET', dedupe_record, 1, 'XX') end
take_outputs(stream == main and is_before(position(), id) or stream == replay and exists(stream, id))
if stream == main then advance(id, read) else redis.call('XDEL', replay, id) end
if dedupe_record then redis.call('SET', dedupe_record, now(), 'PX', window) end
remove_records({ref})
return has_staged and 1 or 0
