-- Whether nothing is unread, pending or waiting. XINFO's lag is no proof, so this looks for an entry.
local info = group_info(main, group)
if not info or first_after(main, info['last-delivered-id']) then return 0 end
-- What is pending is none of a NOACK consumer's business.
if number() == 1 then return 1 end
if info.pending > 0 then return 0 end
-- A settled entry is deleted from the replay stream, so any that is there is work.
return (redis.call('XLEN', replay) == 0 and redis.call('EXISTS', retry) == 0) and 1 or 0
