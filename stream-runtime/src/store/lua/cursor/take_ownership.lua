-- Takes the ownership of a cursor, and creates the cursor if it is missing.
-- Returns {epoch, position, entries read, deaths, 1 if halted}, or nil if another process owns it.
local gaps, connected, was_owner = key(), number(), number() == 1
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

if not position() then place_cursor(again and is_before(bounds().last, start) and '0-0' or start) end
note_format(false)
redis.call('HSET', info, unpack(remaining()))
local read, deaths, is_halted = unpack(redis.call('HMGET', ownership, 'read', 'deaths', 'halted'))
return { epoch, position(), tonumber(read) or false, deaths or 0, is_halted and 1 or 0 }
