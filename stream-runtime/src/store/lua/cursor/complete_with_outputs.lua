-- Adds an entry's outputs and moves past it, unless the position is past it already. Returns whether any was staged.
local ref, read, keys = argument(), argument(), list()
-- This changes nothing, and fails before the first XADD if the record cannot be written.
if keys[1] then redis.call('ZREMRANGEBYRANK', successes, 1, 0) end
take_outputs(is_ahead(ref))
if not is_replay(ref) then advance(ref, read) end
record_successes(keys)
leave_room({ ref })
return has_staged and 1 or 0
