-- Takes the turn. Gives the epoch, the position, what is known about earlier turns, and the records of failed entries.
local info, may_steal, had_it, start, again = key(), number() == 1, number() == 1, argument(), number() == 1

if group_info(main, group) then
  return redis.error_reply('ERR a consumer group of this stream has the name of this cursor; rename the cursor')
end
local epoch, last_owner = take_turn(may_steal)
if not epoch then return false end

if last_owner and not (had_it and last_owner == owner) then redis.call('HINCRBY', turn, 'deaths', 1) end
if not position() then place(again and before(bounds().last, start) and '0-0' or start) end
redis.call('HSET', info, unpack(remaining()))
return {epoch, position(), redis.call('HMGET', turn, 'read', 'deaths', 'halted'), redis.call('HGETALL', errors)}
