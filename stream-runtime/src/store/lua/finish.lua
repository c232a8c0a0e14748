-- Acknowledges entries that have records to write or remove. A success counts whoever holds the lease.
local members, tickets, window, records = list(), list(), argument(), remaining_keys()

-- A script that has written may pass the memory limit.
call_for(records, {'HDEL', holders})
for at = 1, #records do redis.call('SET', records[at], '1', 'PX', window) end
finish(members)
for _, ticket in ipairs(tickets) do wake(key_of(ticket)) end
