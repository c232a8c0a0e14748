-- Wakes a page of the parked lanes if the limits for keys have changed, since those decided how long they wait.
-- Returns how many are still parked, or 0 once the new limits are on record.
local settings = table.concat(
  { usual_concurrency or '', usual_interval or '', debounce or '', expire or '', tostring(has_breaker) },
  ' '
)
local is_last_page = number() == 1
if redis.call('HMGET', info, 'key_limits')[1] == settings then return 0 end
pass_memory_limit()
unpark(math.huge)
local parked = is_last_page and 0 or redis.call('ZCOUNT', times, SET_ASIDE + 1, BEHIND_KEY - 1)
if parked == 0 and redis.call('EXISTS', info) == 1 then redis.call('HSET', info, 'key_limits', settings) end
return parked
