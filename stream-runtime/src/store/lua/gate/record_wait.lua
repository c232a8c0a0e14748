-- Tells operating tools which limit a group is under, and whether its runs wait for a rate or a limit now.
local gate, limit, reason = key(), argument(), argument()
write_expiring(gate, 60000, 'limit', limit)
if reason ~= '' then redis.call('HSET', gate, 'reason', reason, 'time', now()) end
