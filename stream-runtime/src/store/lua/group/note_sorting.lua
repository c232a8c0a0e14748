-- Records which program has sorted the room into lanes, or '' while that is under way.
-- Returns {which one it was before, 1 if some entry has no order key}.
local before = redis.call('HMGET', ownership, 'sorted_by')[1]
pass_memory_limit()
redis.call('HSET', ownership, 'sorted_by', argument())
local function count(set, from, to)
  return redis.call('ZLEXCOUNT', set, from, to)
end
local keyed = count(lanes, '[k', '(l') + count(unlisted, '[r', '+')
return { before, redis.call('HLEN', records) > keyed and 1 or 0 }
