-- Replays, purges or only counts dead letters that are still there. It spares those that a group or a cursor on the
-- dead-letter stream has pending or unread.
local dead, cursors, replay, action, is_forced = key(), key(), key(), argument(), number() == 1
if redis.call('EXISTS', dead) == 0 then return {0, 0, {}} end

local readers, taken, spared, holders = {}, 0, 0, {}
if not is_forced then
  for _, row in ipairs(redis.call('XINFO', 'GROUPS', dead)) do
    local group = as_table(row)
    append(readers, {kind = 'group', name = group.name, position = group['last-delivered-id'], pending = group.pending})
  end
  for name, position in pairs(as_table(redis.call('HGETALL', cursors))) do
    append(readers, {kind = 'cursor', name = name, position = position, pending = 0})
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

local function move(id)
  local letter = redis.call('XRANGE', dead, id, id)[1]
  -- No letter of ours is this long, and passing on 8,000 values crashes Redis 6.2.
  if letter and #letter[2] > 7000 then return false end
  if letter then redis.call('XADD', replay, '*', unpack(letter[2])) end
  return true
end

while has_more_arguments() do
  local id = argument()
  if is_needed(id) then
    spared = spared + 1
  elseif action == 'replay' and not move(id) then
    return redis.error_reply('ERR letter ' .. id .. ' has too many fields; purge it')
  else
    taken = taken + (action == 'count' and 1 or redis.call('XDEL', dead, id))
  end
end
return {taken, spared, holders}
