-- Reads a cursor's state for an operator.
local holder, ends = current_owner()
local halted, gaps = redis.call('HMGET', ownership, 'halted')[1], redis.call('LRANGE', key(), 0, -1)
-- Format 1 has only a due time for the entry that waits.
local waiting = waiting_entry() or scored('-inf', DUE - 1, 1)[1]
return { holder, holder and ends - now() or 0, halted and 1 or 0, waiting or false, gaps }
