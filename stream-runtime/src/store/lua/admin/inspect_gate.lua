-- Reads why a group's runs wait, and which keys have the most entries set aside.
-- Returns {the key of its limit's throttle, 'at_rate' or 'at_limit' or nil, 1 if its breaker is open, some lanes with the
--   count of each}.
local gate, breaker, SAMPLES, RECENT = key(), key(), 64, 2500
local limit, reason, time = unpack(redis.call('HMGET', gate, 'limit', 'reason', 'time'))

local counts, is_counted = {}, {}
local function count(member)
  local lane = member and member:match('^(t.*)%u%d+-%u%d+$')
  if lane and not is_counted[lane] then
    is_counted[lane] = append(append(counts, lane), redis.call('ZLEXCOUNT', lanes, '(' .. lane, '(' .. lane .. '~'))
  end
  return lane
end
-- Evenly spaced samples find each lane that has more than a sixty-fourth of the entries, and the first lanes fill the list.
local members, lane = redis.call('ZCARD', lanes), 't'
for sample = 0, math.min(members, SAMPLES) - 1 do
  local rank = math.floor(sample * members / math.min(members, SAMPLES))
  count(redis.call('ZRANGE', lanes, rank, rank)[1])
  lane = lane and count(redis.call('ZRANGE', lanes, '(' .. lane .. (lane == 't' and '' or '~'), '+', 'BYLEX', 'LIMIT', 0, 1)[1])
end

return {limit, now() - (tonumber(time) or 0) < RECENT and reason, redis.call('EXISTS', breaker), counts}
