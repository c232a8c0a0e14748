-- Acknowledges entries that have records to write or remove. A success counts whoever holds the lease.
local members, tickets, idempotency_keys, window = list(), list(), list(), argument()

-- A script that has written may pass the memory limit.
call_for(idempotency_keys, {'HDEL', holders})
for _ = 1, #idempotency_keys do redis.call('SET', key(), 1, 'PX', window) end
finish(members)
for _, ticket in ipairs(tickets) do wake(key_of(ticket)) end
