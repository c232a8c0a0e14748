-- Checks that nothing is unread, pending, waiting or staged. XINFO's lag is no proof, so this looks for an entry.
local staged, old_replays, info = key(), key(), group_info(main, group)
if not info or first_after(main, info['last-delivered-id']) or redis.call('EXISTS', staged) == 1 then return 0 end
-- A NOACK consumer never runs pending entries, so it does not wait for them.
if number() == 1 then return 1 end
return info.pending + redis.call('EXISTS', times, records) + redis.call('XLEN', old_replays) == 0 and 1 or 0
