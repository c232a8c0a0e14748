-- Shared by the scripts that look at a group's pending entries.
local group = argument()
local WAITING = '_waiting'

-- Rows of {id, owner, idle, deliveries}. Nothing is pending in a group that has vanished.
local function pending_between(stream, from, to, count)
  local rows = redis.pcall('XPENDING', stream, group, from, to, count)
  if not is_error(rows) then return rows end
  return rows.err:find('NOGROUP', 1, true) and {} or redis.call('XPENDING', stream, group, from, to, count)
end

local function pending(stream, id) return pending_between(stream, id, id, 1)[1] end

-- The lease check: Redis itself lets anyone claim or acknowledge anything.
local function has_lease(row, owner, deliveries)
  return row ~= nil and row[2] == owner and row[4] == deliveries
end

local function exists(stream, id) return redis.call('XRANGE', stream, id, id)[1] ~= nil end

local function renew(stream, id, owner) redis.call('XCLAIM', stream, group, owner, 0, id, 'JUSTID') end

