-- Describes a stream and its groups. It has one key, so that it works while the slot migrates.
-- Returns {the time, {length, first id, last id, entries added}, for each group {name, position, entries read, lag}}.
local stream = key()
local info, groups = { length = 0 }, {}

if redis.call('EXISTS', stream) == 1 then
  info = as_table(redis.call('XINFO', 'STREAM', stream))
  for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local group = as_table(row)
    -- Redis 7.0 never corrects its lag once unread entries have been trimmed.
    local is_lag_right = info['entries-added'] == info.length or (redis.REDIS_VERSION_NUM or 0) >= 0x070200
    local lag = is_lag_right and group.lag or false
    append(groups, { group.name, group['last-delivered-id'], group['entries-read'] or false, lag })
  end
end

local first = info['first-entry'] and info['first-entry'][1] or false
local bounds = { info.length, first, info['last-generated-id'] or false, info['entries-added'] or false }
return { now(), bounds, groups }
