-- Takes the ownership of a cursor, and creates the cursor if it is missing.
-- KEYS: stream, replay stream, retry set, errors hash, ownership hash, cursors hash, gaps list, info hash.
-- ARGV: group, consumer, idle in ms, for how many ms Redis has been answering us, 1 if this process has owned it before,
--   the least gap at which it halts, id to start after, 1 if the cursor has vanished, then the settings' names and values.
-- Returns {epoch, position, {entries read, deaths, halted}, the failure records}, or nil if another process owns it.
local gaps, info, connected, was_owner = key(), key(), number(), number() == 1
local halts_at, start, again = argument(), argument(), number() == 1
if group_info(main, group) then
  return redis.error_reply('ERR a consumer group of this stream has the name of this cursor; rename the cursor')
end

local epoch, last_owner = take_ownership(connected)
if not epoch then return false end
if last_owner and not (was_owner and last_owner == owner) then redis.call('HINCRBY', ownership, 'deaths', 1) end

-- A halt ends with the option that caused it. The new owner finds that gap again, and records it anew.
local halted = redis.call('HGET', ownership, 'halted')
if halted and not halts(halts_at, halted ~= 'possible') then
  redis.call('HDEL', ownership, 'halted')
  redis.call('LTRIM', gaps, 1, -1)
end

if not position() then place(again and is_before(bounds().last, start) and '0-0' or start) end
redis.call('HSET', info, unpack(remaining()))
return {epoch, position(), redis.call('HMGET', ownership, 'read', 'deaths', 'halted'), redis.call('HGETALL', errors)}
