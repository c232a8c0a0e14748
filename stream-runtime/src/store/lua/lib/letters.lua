-- Shared by the scripts that write a group's dead letter.

-- The letter keeps the entry's steps, with a record of its death. Cancelling also stops the children that have not
-- started.
local function keep_progress(ref, letter_id, header, is_cancelled)
  local count, base = open(header)
  redis.call('HSET', steps, base .. count + 1, pack('died'))
  redis.call('HSET', dead_progress, letter_id, pack(count + 1, select(2, open(header))))
  redis.call('HDEL', progress, ref, '!' .. ref)
  for _, token in ipairs(is_cancelled and tokens_in(header) or {}) do
    redis.call('HSET', signals, ':' .. token, '')
    redis.call('ZADD', arrivals, now(), ':' .. token)
  end
end

-- Writes the letter, and only then acknowledges the entry. Returns false if the entry is no longer ours.
local function write_letter()
  local dead, ref, owner, deliveries = key(), argument(), argument(), number()
  local is_surely_ours, may_be_settled_elsewhere, may_be_undone = number() == 1, number() == 1, number() == 1
  local frees_memory, keys, fields = number() == 1, list(), list()
  local record, header = redis.call('HMGET', records, ref)[1], redis.call('HMGET', progress, ref)[1]
  local stored_deliveries, stored_owner = open_record(record)
  local row = not is_replay(ref) and pending(ref)
  if stored_owner == owner and stored_deliveries == deliveries then
    -- The letter takes the place of the copy.
    frees_memory = frees_memory or redis.call('HEXISTS', copies, ref) == 1
    if not is_replay(ref) and has_left_another_way(ref, row) then
      leave_room({ ref })
      return false
    end
  elseif
    not has_lease(row, owner, deliveries)
    and not (
      row == nil
      and not record
      and is_last_copy(ref, old_info, is_surely_ours, may_be_settled_elsewhere, may_be_undone)
    )
  then
    return false
  end
  if frees_memory then pass_memory_limit() end
  local KEY, REASON = 10, 12
  if header then
    -- An operator who cancels an entry cannot compute its idempotency key.
    fields[KEY] = select(3, open(header))
    if redis.call('HMGET', holders, old_prefix .. escaped(fields[KEY]))[1] == ref then
      keys = { escaped(fields[KEY]) }
    end
  end
  local letter_id = redis.call('XADD', dead, '*', unpack(fields))
  if header then keep_progress(ref, letter_id, header, fields[REASON] == 'cancelled') end
  complete({ ref })
  release_keys(keys)
  return true
end
