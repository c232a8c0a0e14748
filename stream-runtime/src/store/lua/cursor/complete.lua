-- Moves past an entry that has records to write or remove. If it has a dead letter, that is written first.
local dead, ref, read, window, dedupe_record = key(), argument(), argument(), argument(), key()
local stream, id = locate(ref)
local is_ahead = stream == main and is_before(position(), id) or stream == replay and exists(stream, id)

if dedupe_record then redis.call('SET', dedupe_record, now(), 'PX', window) end
if is_ahead and has_more_arguments() then redis.call('XADD', dead, '*', unpack(remaining())) end
if stream == main then advance(id, read) else redis.call('XDEL', replay, id) end
remove_records({ref})
return 1
