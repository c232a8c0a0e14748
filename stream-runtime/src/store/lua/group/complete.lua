-- Acknowledges entries that have records to write or remove. A success counts whoever holds the lease.
-- KEYS: stream, replay stream, retry set, errors hash, holders hash, order set, then the dedupe records to write.
-- ARGV: group, a list of refs, a list of tickets, dedupe window in ms.
-- Returns nothing.
local refs, tickets, window, records = list(), list(), argument(), remaining_keys()

-- Redis checks maxmemory only until a script's first write. This HDEL lets the SETs succeed on a full server.
call_for(records, {'HDEL', holders})
for at = 1, #records do redis.call('SET', records[at], now(), 'PX', window) end
complete(refs)
call_for(tickets, {'ZREM', order})
for _, ticket in ipairs(tickets) do wake_first_of_key(key_of(ticket)) end
