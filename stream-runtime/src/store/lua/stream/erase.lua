-- Deletes entries that nobody is at work on. Each group and cursor gets a note of that beside its losses, so that it
-- takes no erased entry for a trimmed one:
--   `erased`: how many of them it had not read, `erased_last`: the greatest id among them, and
--   `erased_edge`: the id below the first entry that is left, if nothing before that is missing for another reason.
-- Returns {how many it has deleted, for each entry that it has left {its id, the group or cursor that has it}}.
local stream, cursors, erasures, is_recorded, ids = key(), key(), key(), number() == 1, list()
local KEPT_IDS, readers, positions = 10000, {}, as_table(redis.call('HGETALL', cursors))
for _, name in ipairs(remaining()) do
  local losses, ownership, paused = key(), key(), key()
  local holder, ends, halted = unpack(redis.call('HMGET', ownership, 'owner', 'ends', 'halted'))
  local is_live = holder ~= '' and (tonumber(ends) or 0) > now() and not halted and redis.call('EXISTS', paused) == 0
  local info, position = group_info(stream, name), positions[name]
  local running = position and is_live and first_after(stream, position)
  local reader = { name = name, losses = losses, unread = 0, running = running and running[1] }
  reader.position, reader.has_pending = position or info and info['last-delivered-id'], info and info.pending > 0
  if reader.position then append(readers, reader) end
end

local function edge()
  if redis.call('EXISTS', stream) == 0 then return '0-0' end
  local first = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  return first and previous(first[1]) or as_table(redis.call('XINFO', 'STREAM', stream))['last-generated-id']
end

local function holder_of(id)
  for _, it in ipairs(readers) do
    if it.running == id or it.has_pending and redis.call('XPENDING', stream, it.name, id, id, 1)[1] then
      return it.name
    end
  end
end

-- This write lets the later ones pass the memory limit.
redis.call('ZREM', erasures, '')
local edge_before, deleted, last, left, times = edge(), 0, nil, {}, {}
for _, id in ipairs(ids) do
  local holder = holder_of(id)
  if holder then append(left, { id, holder }) end
  if is_recorded and not holder then append(append(times, now()), id) end
  if not holder and redis.call('XDEL', stream, id) == 1 then
    deleted, last = deleted + 1, last and is_before(id, last) and last or id
    for _, it in ipairs(readers) do
      if is_before(it.position, id) then it.unread = it.unread + 1 end
    end
  end
end

local edge_after = edge()
for _, it in ipairs(last and readers or {}) do
  local erased_last, erased_edge = unpack(redis.call('HMGET', it.losses, 'erased_last', 'erased_edge'))
  redis.call('HINCRBY', it.losses, 'erased', it.unread)
  if not erased_last or is_before(erased_last, last) then redis.call('HSET', it.losses, 'erased_last', last) end
  if erased_edge == edge_before or not is_before(it.position, edge_before) then
    redis.call('HSET', it.losses, 'erased_edge', edge_after)
  end
end
call_for(times, { 'ZADD', erasures })
if times[1] then redis.call('ZREMRANGEBYRANK', erasures, 0, -KEPT_IDS - 1) end
return { deleted, left }
