-- Gives the group's position, how many entries have a due time, and who holds how many in each stream.
local info = group_info(main, group)
if not info then return false end

local replayed = redis.pcall('XPENDING', replay, group)
if failed(replayed) then replayed = false end
-- In a group that keeps order, an entry behind another has no due time of its own.
local scheduled = redis.call('ZCARD', retry) + (number() == 1 and redis.call('ZCARD', order) or 0)
return {info['last-delivered-id'], scheduled, redis.call('XPENDING', main, group), replayed}
