-- Passes an entry that has records. Any further arguments are its dead letter, which is written first.
local dead, member, read, window, dedupe_record = key(), argument(), argument(), argument(), key()
local stream, id = locate(member)
local is_ahead = stream == main and before(position(), id) or stream == replay and exists(stream, id)

if dedupe_record then redis.call('SET', dedupe_record, 1, 'PX', window) end
if is_ahead and more() then redis.call('XADD', dead, '*', unpack(remaining())) end
if stream == main then advance(id, read) else redis.call('XDEL', replay, id) end
forget({member})
return 1
