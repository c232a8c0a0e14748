-- Ends the ownership. After a cancelled run the next owner counts one more delivery, which is not enough to make a
-- suspect.
-- KEYS: stream, replay stream, retry set, errors hash, ownership hash, cursors hash.
-- ARGV: group, consumer, idle in ms, epoch, position, entries read, 1 if the position is sure, 1 if a run was
--   cancelled.
-- Returns a number, or nil if the ownership had ended before.
if number() == 1 then redis.call('HSETNX', ownership, 'deaths', 1) end
return end_ownership()
