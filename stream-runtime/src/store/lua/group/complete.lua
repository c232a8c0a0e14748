-- Acknowledges entries that have records to write or remove. A success counts whoever holds the lease.
local refs, tickets, window, records = list(), list(), argument(), remaining_keys()

-- This HDEL lets the SETs pass the memory limit.
call_for(records, {'HDEL', holders})
for at = 1, #records do redis.call('SET', records[at], now(), 'PX', window) end
complete(refs)
call_for(tickets, {'ZREM', order})
for _, ticket in ipairs(tickets) do wake_first_of_key(key_of(ticket)) end
