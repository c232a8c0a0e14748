-- Shared by the scripts that give a group a signal, or a child's report. The group need not be the script's own.
local function signal_keys()
    return {signals = key(), arrivals = key(), tallies = key(), holders = key(), progress = key(), times = key(), records = key()}
end

-- An entry that is running may have looked already, so it gets a mark that ends its next wait at once.
local function wake_entry(to, ref)
    local _, owner, cause = cmsgpack.unpack(redis.call('HMGET', to.records, ref)[1] or '')
    if owner ~= '' then
        if redis.call('HEXISTS', to.progress, ref) == 1 then redis.call('HSET', to.progress, '!' .. ref, 1) end
    elseif (cause == 'signal' or cause == 'children') and (tonumber(redis.call('ZSCORE', to.times, ref)) or 0) < 2 ^ 44 then
        redis.call('ZADD', to.times, 'LT', 2 ^ 43 + now(), ref)
    end
end

-- The first signal of a name stays, so one that is sent twice changes nothing.
local function store_signal(to, escaped_key, name, value)
    local stored = redis.call('HMGET', to.signals, escaped_key)[1]
    local by_name = stored and cmsgpack.unpack(stored) or {}
    by_name[name] = by_name[name] or {now(), value}
    redis.call('ZADD', to.arrivals, now(), escaped_key)
    redis.call('HSET', to.signals, escaped_key, cmsgpack.pack(by_name))
    local ref = redis.call('HMGET', to.holders, to.signals:sub(1, -#'signals' - 1) .. 'dedupe=' .. escaped_key)[1]
    if ref then wake_entry(to, ref) end
end

-- Each child has a letter in a part of 512: '.' until it has 's'ucceeded, is 'd'ead, or was 'c'ancelled. Only a dead one
-- can change again, by its replay.
local function count_child(to, token, index, outcome)
    local part_field, at = token .. ':' .. math.floor(index / 512), index % 512 + 1
    local tally, part = unpack(redis.call('HMGET', to.tallies, token, part_field))
    part = part or string.rep('.', 512)
    local before = part:sub(at, at)
    if not tally or not (before == '.' or (before == 'd' and outcome == 's')) then return end
    local ref, total, succeeded, dead, settled = cmsgpack.unpack(tally)
    succeeded, settled = succeeded + (outcome == 's' and 1 or 0), settled + (before == '.' and 1 or 0)
    dead = dead + (outcome == 'd' and 1 or 0) - (before == 'd' and 1 or 0)
    tally, part = cmsgpack.pack(ref, total, succeeded, dead, settled), part:sub(1, at - 1) .. outcome .. part:sub(at + 1)
    redis.call('HSET', to.tallies, token, tally, part_field, part)
    if settled == total then wake_entry(to, ref) end
end

local function deliver(to, packed)
    local kind, subject, name, value = cmsgpack.unpack(packed)
    if kind == 'signal' then store_signal(to, subject, name, value) else count_child(to, subject, tonumber(name), value) end
end
