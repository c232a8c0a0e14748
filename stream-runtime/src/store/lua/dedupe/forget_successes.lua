-- Forgets a page of the successes whose window has ended. A group that has ceased to deduplicate goes by its last
-- window.
-- Returns 1 if more are left.
local successes, info, window = key(), key(), number()
if redis.call('EXISTS', successes) == 0 then return 0 end
return remove_ended(successes, now() - (window or tonumber(redis.call('HMGET', info, 'dedupe')[1]) or 0), 10000) and 1
  or 0
