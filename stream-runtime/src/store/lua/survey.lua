-- Gives the group's position, how many entries have a due time, and who holds how many in each stream.
local info = group_info(main, group)
if not info then return false end

local replayed = redis.pcall('XPENDING', replay, group)
if failed(replayed) then replayed = false end
return {info['last-delivered-id'], redis.call('ZCARD', retry), redis.call('XPENDING', main, group), replayed}
