-- Replays, purges or only counts dead letters that are still there. It spares those that a group or a cursor on the
-- dead-letter stream has pending or unread.
local dead, cursors, action, is_forced = key(), key(), argument(), number() == 1
if redis.call('EXISTS', dead) == 0 then return { 0, 0, {} } end

local readers, taken, spared, holders = {}, 0, 0, {}
if not is_forced then
  for _, row in ipairs(redis.call('XINFO', 'GROUPS', dead)) do
    local it = as_table(row)
    append(readers, { kind = 'group', name = it.name, position = it['last-delivered-id'], pending = it.pending })
  end
  for name, position in pairs(as_table(redis.call('HGETALL', cursors))) do
    append(readers, { kind = 'cursor', name = name, position = position, pending = 0 })
  end
end

local function is_needed(id)
  local is_held = false
  for _, reader in ipairs(readers) do
    local is_pending = reader.pending > 0 and redis.call('XPENDING', dead, reader.name, id, id, 1)[1]
    if is_pending or is_before(reader.position, id) then
      if not reader.is_named then append(holders, reader.kind .. ' ' .. reader.name) end
      reader.is_named, is_held = true, true
    end
  end
  return is_held
end

-- A replayed letter waits in the room like any other entry, under the id that it had as a letter.
local function replay(id, corrected)
  local stored = redis.call('XRANGE', dead, id, id)[1]
  local copy = stored and (corrected ~= '' and corrected or pack(stored[2]))
  if copy then revive_progress(id, enter_unlisted('replay:' .. id, DUE + now(), 'replay', '', copy)) end
end

-- A script does not roll back, so a key of the wrong type has to fail before a letter is copied.
if action == 'replay' then
  redis.call('ZSCORE', times, '')
  redis.call('ZSCORE', unlisted, '')
end
while has_more_arguments() do
  local id, corrected = argument(), argument()
  if is_needed(id) then
    spared = spared + 1
  else
    if action == 'replay' then replay(id, corrected) end
    if action == 'purge' then drop_dead_progress(id) end
    taken = taken + (action == 'count' and 1 or redis.call('XDEL', dead, id))
  end
end
return { taken, spared, holders }
