-- Shared by the scripts that give a group a signal, or a child's report. The group need not be the script's own.
local function signal_keys()
  return {
    signals = key(),
    arrivals = key(),
    tallies = key(),
    holders = key(),
    progress = key(),
    times = key(),
    records = key(),
  }
end

-- An entry that is running may have looked already, so it gets a mark that ends its next wait at once.
local function wake_entry(to, ref)
  local _, holder, cause = cmsgpack.unpack(redis.call('HMGET', to.records, ref)[1] or '')
  if holder ~= '' then
    if redis.call('HEXISTS', to.progress, ref) == 1 then redis.call('HSET', to.progress, '!' .. ref, 1) end
  elseif
    (cause == 'signal' or cause == 'children') and (tonumber(redis.call('ZSCORE', to.times, ref)) or 0) < 2 ^ 44
  then
    redis.call('ZADD', to.times, 'LT', 2 ^ 43 + now(), ref)
  end
end

-- The first signal of a name stays, so one that is sent twice changes nothing.
local function store_signal(to, escaped_key, name, value)
  local stored = redis.call('HMGET', to.signals, escaped_key)[1]
  local by_name = stored and cmsgpack.unpack(stored) or {}
  by_name[name] = by_name[name] or { now(), value }
  redis.call('ZADD', to.arrivals, now(), escaped_key)
  redis.call('HSET', to.signals, escaped_key, cmsgpack.pack(by_name))
  local ref = redis.call('HMGET', to.holders, to.signals:sub(1, -#'signals' - 1) .. 'dedupe=' .. escaped_key)[1]
  if ref then wake_entry(to, ref) end
end

-- Each child has a letter in a part of 512: '.' until it has 's'ucceeded, is 'd'ead, or was 'c'ancelled. Only a dead
-- one can change again, by its replay.
local open_tallies = {}
local function count_child(to, token, index, outcome)
  if not open_tallies[token] then
    local ref, total, succeeded, dead, settled = cmsgpack.unpack(redis.call('HMGET', to.tallies, token)[1] or '')
    open_tallies[token] =
      { to = to, ref = ref, total = total, s = succeeded, d = dead, c = 0, settled = settled, parts = {} }
  end
  local tally, part, at = open_tallies[token], math.floor(index / 512), index % 512 + 1
  if not tally.ref then return end
  if not tally.parts[part] then
    local stored = redis.call('HMGET', to.tallies, token .. ':' .. part)[1] or string.rep('.', 512)
    tally.parts[part] = { stored:byte(1, 512) }
  end
  local before = string.char(tally.parts[part][at])
  if before == '.' then
    tally.settled = tally.settled + 1
  elseif before == 'd' and outcome == 's' then
    tally.d = tally.d - 1
  else
    return
  end
  tally[outcome], tally.parts[part][at], tally.has_changed = tally[outcome] + 1, outcome:byte(), true
end

-- Writes what `count_child` has counted. A script that may deliver reports ends with this.
local function save_tallies()
  for token, it in pairs(open_tallies) do
    if it.has_changed then
      redis.call('HSET', it.to.tallies, token, cmsgpack.pack(it.ref, it.total, it.s, it.d, it.settled))
      for part, letters in pairs(it.parts) do
        redis.call('HSET', it.to.tallies, token .. ':' .. part, string.char(unpack(letters)))
      end
      if it.settled == it.total then wake_entry(it.to, it.ref) end
    end
  end
end

local function deliver(to, packed)
  local kind, subject, name, value = cmsgpack.unpack(packed)
  if kind == 'signal' then
    store_signal(to, subject, name, value)
  else
    count_child(to, subject, tonumber(name), value)
  end
end
