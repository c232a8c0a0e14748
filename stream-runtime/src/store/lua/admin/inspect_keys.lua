-- Reads which keys have entries waiting, and why. Evenly spaced samples find each lane that has more than its share of
-- the entries, and the first lanes fill the list.
-- Returns {the lane, how many entries, a `KeyWait`, the ms until that ends or nil} for each.
local samples, rows, is_counted = number(), {}, {}

local function reason(lane)
  local name, score = 't' .. lane:sub(2), score_of(refs_in(lane, 1)[1]) or 0
  local held_until, failed_trials, offered, _, _, due = open(redis.call('HMGET', key_states, name)[1] or '')
  if open(redis.call('HMGET', key_limits, name)[1] or '') == 0 then return 'paused' end
  if failed_trials then return 'breaker_open', held_until end
  if (held_until or 0) > now() then return 'throttled', held_until end
  if (due or 0) > now() then return 'debounce', due end
  if score < SET_ASIDE then return takes_turns(lane) and 'turn' or 'order' end
  if (offered or 0) > now() then return 'at_rate', offered end
  return redis.call('HEXISTS', slots, name) == 1 and 'at_concurrency' or 'turn'
end

local function count(member)
  local lane = member and member:gsub('replay:(%u%d+-%u%d+)$', '%1'):match('^(.*)%u%d+-%u%d+$')
  if lane and not is_counted[lane] and refs_in(lane, 1)[1] then
    local word, time = reason(lane)
    local entries = redis.call('ZLEXCOUNT', lanes, '(' .. lane, '(' .. lane .. '~')
    is_counted[lane] = append(rows, { lane, entries, word, time and math.max(0, math.ceil(time - now())) })
  end
  return lane
end

local members, lane = redis.call('ZCARD', lanes), 'a'
for sample = 0, math.min(members, samples) - 1 do
  local rank = math.floor(sample * members / math.min(members, samples))
  count(redis.call('ZRANGE', lanes, rank, rank)[1])
  lane = lane and count(redis.call('ZRANGE', lanes, '(' .. lane .. '~', '+', 'BYLEX', 'LIMIT', 0, 1)[1])
end
return rows
