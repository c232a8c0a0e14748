-- One bounded step of retention, which never removes what a group or a cursor still needs.
-- Returns {how many entries it removed, the group or cursor that keeps it from removing any}.
local stream, cursors = key(), key()
local max_age, max_length, step, required = number(), number(), number(), argument()
local rooms = {}
for _, name in ipairs(remaining()) do
  rooms[name] = { times = key(), records = key(), copies = key() }
end
local length = redis.call('XLEN', stream)
if length == 0 then return { 0 } end

-- Only entries below this id may go, and the one at it if `spent`.
local limit, spent, holder, found = '18446744073709551615-18446744073709551615', true, false, required == ''
local function keep(name, id, is_spent)
  if is_before(id, limit) or (id == limit and not is_spent) then
    limit, spent, holder = id, is_spent, name
  end
  found = found or name == required
end

-- Whether all of a group's waiting entries have copies. Those of format 1 have scores below 2 ^ 43, or none.
local function are_copied(room, markers)
  if not room or redis.call('ZCOUNT', room.times, '-inf', 2 ^ 43 - 1) > 0 then return false end
  return redis.call('HLEN', room.copies) >= math.max(tonumber(markers), redis.call('HLEN', room.records))
end

local function keep_pending(name)
  local summary, named = redis.call('XPENDING', stream, name), 0
  for _, row in ipairs(summary[4] or {}) do
    named = named + row[2]
    if row[1] ~= '_waiting' or not are_copied(rooms[name], row[2]) then
      keep(name, redis.call('XPENDING', stream, name, '-', '+', 1, row[1])[1][1], false)
    end
  end
  -- An entry that XNACK has released has no holder.
  if named < summary[1] then keep(name, summary[2], false) end
end

for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  local group = as_table(row)
  keep(group.name, group['last-delivered-id'], true)
  if group.pending > 0 then keep_pending(group.name) end
end
-- The entry at a cursor's position is its proof that there is no gap.
for name, position in pairs(as_table(redis.call('HGETALL', cursors))) do
  keep(name, position, false)
end
-- A group that has vanished still needs its entries.
if not found then return { 0, required } end

local function trim(id, inclusive, most)
  if most <= 0 or id == '0-0' then return 0 end
  local removed = redis.call('XTRIM', stream, 'MINID', '~', id, 'LIMIT', most)
  if removed > 0 then return removed end
  -- What is left to remove lies in the stream's first node.
  local rest = redis.call('XRANGE', stream, '-', (inclusive and '' or '(') .. id, 'COUNT', most)
  return redis.call('XTRIM', stream, 'MAXLEN', length - #rest)
end

local excess = max_length and length - max_length or 0
local cutoff = string.format('%.0f-0', max_age and math.max(0, now() - max_age) or 0)
local removed = trim(limit, spent, math.min(excess, step))
if removed == 0 and is_before(limit, cutoff) then
  removed = trim(limit, spent, step)
elseif removed == 0 then
  removed = trim(cutoff, false, step)
end
if removed > 0 then return { removed } end

local is_held = excess > 0 or is_before(redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1], cutoff)
return { 0, is_held and holder }
