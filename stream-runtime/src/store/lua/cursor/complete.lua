-- Moves past an entry that has records to write or remove. If it has a dead letter, that is written first.
local dead, ref, read, keys = key(), argument(), argument(), list()
record_successes(keys)
if is_ahead(ref) and has_more_arguments() then redis.call('XADD', dead, '*', unpack(remaining())) end
if not is_replay(ref) then advance(ref, read) end
leave_room({ ref })
return 1
