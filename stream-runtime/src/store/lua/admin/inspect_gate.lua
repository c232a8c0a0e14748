-- Reads why a group's runs wait, and which keys have the most entries set aside.
-- Returns {the key of its limit's throttle, 'at_rate' or 'at_limit' or nil, 1 if its breaker is open, how many entries
--   are set aside, each key and its count}.
local gate, breaker, most_keys, RECENT = key(), key(), number(), 2500
local limit, reason, time = unpack(redis.call('HMGET', gate, 'limit', 'reason', 'time'))
local current, busiest = current_turn(), {}

-- A key has one entry in each turn from the current one to its last.
local rows = current and redis.call('ZRANGE', turns, 0, most_keys - 1, 'REV', 'WITHSCORES') or {}
for at = 1, #rows, 2 do
  local count = rows[at + 1] - current + 1
  if count > 0 then append(append(busiest, rows[at]), count) end
end
local is_recent = now() - (tonumber(time) or 0) < RECENT
return {limit, is_recent and reason, redis.call('EXISTS', breaker), current and count_set_aside() or 0, busiest}
