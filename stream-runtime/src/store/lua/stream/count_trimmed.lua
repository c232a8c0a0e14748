-- Goes before each read of a group. If entries were trimmed before the group had read them, it counts those and moves
-- the group past them. After the read, Redis could no longer tell. Redis 6.2 keeps no count of what a group has read.
local stream, losses, group, asked_for = key(), key(), argument(), number()
local function field(row, name)
  for at = 1, #row, 2 do
    if row[at] == name then return row[at + 1] end
  end
end

local position, read, lag
for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  if row[2] == group then
    position, read, lag = field(row, 'last-delivered-id'), field(row, 'entries-read'), field(row, 'lag')
  end
end
-- Redis counts what an operator has erased among what is removed, and may lose count as the group passes over it.
local stored = redis.pcall('HMGET', losses, 'erased', 'erased_last', 'read_at_most')
local erased = tonumber(stored[1]) or 0
if erased > 0 and position and not is_before(position, stored[2]) then
  local info = redis.call('XINFO', 'STREAM', stream)
  if position == field(info, 'last-generated-id') then
    local added = field(info, 'entries-added')
    if added then redis.call('XGROUP', 'SETID', stream, group, position, 'ENTRIESREAD', added) end
    redis.call('HDEL', losses, 'erased', 'read_at_most')
    return 0
  end
end

-- While Redis has lost count, we add up how many entries the reads ask for, which is never less than they get.
local function count_next_read(so_far)
  -- This HDEL lets the HSET pass the memory limit.
  redis.call('HDEL', losses, 'read_at_most')
  redis.call('HSET', losses, 'read_at_most', so_far + asked_for)
end
read = read or tonumber(stored[3])
if read and erased > 0 then count_next_read(read) end

-- XINFO STREAM copies two entries, so it is spared while the group's last entry is still there.
if not read or (lag and lag < redis.call('XLEN', stream)) then return 0 end
local info = redis.call('XINFO', 'STREAM', stream)
local removed, first = field(info, 'entries-added') - field(info, 'length'), field(info, 'first-entry')
local edge = first and previous(first[1]) or field(info, 'last-generated-id')
if removed <= read or not is_before(position, edge) then return 0 end

-- This write also lets the HINCRBY pass the memory limit.
redis.call('XGROUP', 'SETID', stream, group, edge, 'ENTRIESREAD', removed)
local lost = math.max(0, removed - read - erased)
if erased > 0 and is_before(edge, stored[2]) then
  count_next_read(removed - erased)
else
  redis.call('HDEL', losses, 'erased', 'read_at_most')
end
if lost > 0 then redis.call('HINCRBY', losses, 'unread', lost) end
return lost
