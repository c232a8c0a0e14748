-- Shared by the scripts that keep a group's records. A ref is an id, after "replay:" if it is of the replay stream.
local main, replay, retry, errors = key(), key(), key(), key()

local REPLAY_INITIAL, first_byte = string.byte('r'), string.byte

local function locate(ref)
  if first_byte(ref) == REPLAY_INITIAL then return replay, ref:sub(8) end
  return main, ref
end

-- Redis checks maxmemory only until a script's first write. This no-op write lets later ones succeed on a full server.
local function pass_memory_limit() redis.call('ZREM', retry, '') end

local function remove_records(refs)
  if redis.call('EXISTS', retry) == 1 then call_for(refs, {'ZREM', retry}) end
  if redis.call('EXISTS', errors) == 1 then call_for(refs, {'HDEL', errors}) end
end

-- `claims` has, for each stream, the ids by the delivery count that they are to get.
local function claim_all(claims, consumer)
  for stream, by_count in pairs(claims) do
    for deliveries, ids in pairs(by_count) do
      call_for(ids, {'XCLAIM', stream, group, consumer, 0}, {'RETRYCOUNT', deliveries, 'JUSTID'})
    end
  end
end

-- Acknowledges entries, and removes all that the group has stored about them.
local function complete(refs)
  local ids, count, replayed_ids = {}, 0, {}
  for at = 1, #refs do
    local stream, id = locate(refs[at])
    if stream == main then
      count = count + 1
      ids[count] = id
    else
      append(replayed_ids, id)
    end
  end
  call_for(ids, {'XACK', main, group})
  call_for(replayed_ids, {'XACK', replay, group})
  call_for(replayed_ids, {'XDEL', replay})
  remove_records(refs)
end

