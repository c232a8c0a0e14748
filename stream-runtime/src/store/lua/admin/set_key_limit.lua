-- Sets an operator's limit for one key, or with none clears it, and ends the key's throttle and closes its breaker.
local lane, concurrency, interval, burst = argument(), number(), number(), number()
pass_memory_limit()
if concurrency or interval then
  redis.call('HSET', key_limits, lane, pack(concurrency or false, interval or false, burst or false))
else
  redis.call('HDEL', key_limits, lane)
  local state = redis.call('HMGET', key_states, lane)[1]
  if state then
    redis.call('HSET', key_states, lane, pack(false, false, select(3, open(state))))
    redis.call('ZADD', key_times, math.ceil(state_end(false, false, select(3, open(state)))), lane)
  end
end
wake(lane)
wake('k' .. lane:sub(2))
