-- Shared by the scripts that look at a group's pending entries.
local group, stream_key = argument(), KEYS[1]
local WAITING = '_waiting'

-- Rows of {id, owner, idle, deliveries}. Nothing is pending in a group that has vanished.
local function pending_between(from, to, count, ...)
  local rows = redis.pcall('XPENDING', stream_key, group, from, to, count, ...)
  if not is_error(rows) then return rows end
  return rows.err:find('NOGROUP', 1, true) and {} or redis.call('XPENDING', stream_key, group, from, to, count, ...)
end

local function pending(id)
  return pending_between(id, id, 1)[1]
end

-- How many entries each consumer holds, by its name.
local function holder_counts()
  local counts, summary = {}, redis.pcall('XPENDING', stream_key, group)
  for _, row in ipairs(summary[4] or {}) do
    counts[row[1]] = tonumber(row[2])
  end
  return counts
end

-- The lease check: Redis itself lets anyone claim or acknowledge anything.
local function has_lease(row, owner, deliveries)
  return row and row[2] == owner and row[4] == deliveries
end

local function exists(id)
  return redis.call('XRANGE', stream_key, id, id)[1] ~= nil
end

-- An entry that was deleted under its holder has no lease left to check, and no other copy. One that an earlier holder
-- has settled looks the same after a trim, but then its group is still there and has read past it.
local function is_last_copy(id, info_key, is_surely_ours, may_be_settled_elsewhere, may_be_undone)
  if not is_surely_ours or exists(id) then return false end
  -- A group that is older than the entry and knows nothing of it has come through a failover that undid the entry.
  if may_be_undone and group_info(stream_key, group) then
    local created = tonumber(redis.call('HMGET', info_key, 'created')[1]) or 0
    if created < tonumber(id:match('^%d+')) then return false end
  end
  local info = may_be_settled_elsewhere and group_info(stream_key, group)
  return not info or is_before(info['last-delivered-id'], id)
end
