-- Shared by the scripts that keep a group's records. A member is an id, after "replay:" if it is of the replay stream.
local main, replay, retry, errors = key(), key(), key(), key()

local function locate(member)
  if member:sub(1, 7) == 'replay:' then return replay, member:sub(8) end
  return main, member
end

local function forget(member)
  redis.call('ZREM', retry, member)
  redis.call('HDEL', errors, member)
end

-- Ends an entry's life in this group.
local function finish(member)
  local stream, id = locate(member)
  redis.call('XACK', stream, group, id)
  if stream == replay then redis.call('XDEL', stream, id) end
  forget(member)
end

