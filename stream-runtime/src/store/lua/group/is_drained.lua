-- Checks that nothing is unread, pending, waiting or staged. XINFO's lag is no proof, so this looks for an entry.
local info = group_info(main, group)
if not info or first_after(main, info['last-delivered-id']) then return 0 end
if redis.call('EXISTS', key()) == 1 then return 0 end
-- A NOACK consumer never runs pending entries, so it does not wait for them.
if number() == 1 then return 1 end
if info.pending > 0 then return 0 end
-- A settled entry is deleted from the replay stream, so any that is there is work.
return (redis.call('XLEN', replay) == 0 and redis.call('EXISTS', retry) == 0) and 1 or 0
