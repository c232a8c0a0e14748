-- Shared by the scripts that look at a group's pending entries.
local group = argument()
local WAITING = '_waiting'

-- {id, owner, idle, deliveries}, or nil. Nothing is pending in a group that has vanished.
local function pending(stream, id)
  local rows = redis.pcall('XPENDING', stream, group, id, id, 1)
  if not failed(rows) then return rows[1] end
  if not rows.err:find('NOGROUP', 1, true) then redis.call('XPENDING', stream, group, id, id, 1) end
end

-- The lease check: Redis itself lets anyone claim or acknowledge anything.
local function leased(row, owner, deliveries)
  return row ~= nil and row[2] == owner and row[4] == deliveries
end

local function exists(stream, id) return redis.call('XRANGE', stream, id, id)[1] ~= nil end

local function renew(stream, id, owner) redis.call('XCLAIM', stream, group, owner, 0, id, 'JUSTID') end

