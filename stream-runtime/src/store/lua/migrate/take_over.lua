-- Moves a page of what format 1 has left into the waiting room: due times, failure records, the tickets of `order_by`,
-- and the replay stream. What a live worker of that format holds is left to it.
-- Returns {how many entries it has moved, the id in the replay stream to go on after, or nil at the end}.
local replays, errors, tickets, turns = key(), key(), key(), key()
local is_cursor, after, PAGE = number() == 1, argument(), 256
local has_room, moved, bytes_left = has_room_for_copies(), 0, 2097152

-- Below zero are the turns of entries that were set aside.
local function new_score(ref, old_score)
  if not old_score or old_score >= DUE then return due_in_stream_order(ref) end
  return old_score < 0 and next_turn() or DUE + old_score
end

-- Returns its score, its cause and its failures in the room, and removes what format 1 has.
local function take_records(ref)
  local old_score, failures = score_of(ref), redis.call('HMGET', errors, ref)[1] or ''
  redis.call('HDEL', errors, ref)
  if old_score and old_score < DUE then redis.call('ZREM', times, ref) end
  local cause = failures:find('^%d+ %d+ 2') and 'deferred' or failures ~= '' and 'retry' or 'surplus'
  return new_score(ref, old_score), (old_score or 0) < 0 and 'turn' or cause, failures
end

local function move_entry(id)
  local row, has_record = not is_cursor and pending(id), redis.call('HEXISTS', records, id) == 1
  local score, cause, failures = take_records(id)
  if not is_cursor and (not row or row[2] ~= WAITING) then return end
  local copy = has_room and not has_record and copy_from_stream(id)
  moved, bytes_left = moved + 1, bytes_left - #(copy or '')
  if is_cursor then return enter_unlisted(id, score, cause, failures, copy) end
  if copy then redis.call('HSET', copies, id, copy) end
  if not has_record then redis.call('HSET', records, id, pack(row[4], '', cause, '', #(copy or ''), failures)) end
  redis.call('ZADD', times, 'NX', score, id)
end

local function replay_row(id)
  return redis.pcall('XPENDING', replays, group, id, id, 1)[1]
end

local function move_replay(id)
  local score, cause, failures = take_records('replay:' .. id)
  local stored, row = redis.call('XRANGE', replays, id, id)[1], replay_row(id)
  if not stored then return end
  local copy = pack(stored[2])
  local ref = enter_unlisted('replay:' .. id, score, failures == '' and 'replay' or cause, failures, copy)
  redis.call(
    'HSET',
    records,
    ref,
    pack(row and row[4] or 0, select(2, open_record(redis.call('HMGET', records, ref)[1])))
  )
  redis.pcall('XACK', replays, group, id)
  redis.call('XDEL', replays, id)
  moved, bytes_left = moved + 1, bytes_left - #copy
end

local function move(ref)
  if is_replay(ref) then
    move_replay(ref:sub(8))
  else
    move_entry(ref)
  end
end

-- Returns whether there was any.
local function move_each(items, move_one)
  for _, item in ipairs(items) do
    if bytes_left > 0 then move_one(item) end
  end
  return items[1] ~= nil
end

local function move_ticket(ticket)
  local id = table.concat({ ticket:sub(-41):match('^0*(%d+)-0*(%d+)$') }, '-')
  local row = pending(id)
  if row and row[2] == WAITING then move_entry(id) end
  redis.call('ZREM', tickets, ticket)
end

if
  move_each(scored('-inf', DUE - 1, PAGE), move) or move_each(redis.call('ZRANGE', tickets, 0, PAGE - 1), move_ticket)
then
  return { moved, after }
end

for _ = 1, PAGE do
  local stored = bytes_left > 0 and first_after(replays, after)
  if not stored then break end
  local row = replay_row(stored[1])
  after, bytes_left = stored[1], bytes_left - size_of(stored)
  if not row or row[2] == WAITING or row[3] >= idle_of(row[2], ours.idle) then move_replay(after) end
end
if first_after(replays, after) then return { moved, after } end

-- The failures of an entry that such a worker holds stay until it is settled or enters the room.
local removed = 0
for _, ref in ipairs(redis.call('HRANDFIELD', errors, PAGE)) do
  local row = is_replay(ref) and replay_row(ref:sub(8)) or not is_replay(ref) and not is_cursor and pending(ref)
  if not row or row[2] == WAITING then
    if is_cursor then
      move(ref)
    else
      redis.call('HDEL', errors, ref)
    end
    removed = removed + 1
  end
end
if removed > 0 then return { moved, after } end

-- The replay stream goes last, since it is what tells each worker to look here.
local seen = tonumber(redis.call('HMGET', info, 'format_1_seen')[1]) or 0
local is_in_use = not is_cursor and now() - seen < 2 * (recorded_terms(ours.consumer))
if
  not is_in_use
  and redis.call('XLEN', replays) + redis.call('EXISTS', errors) == 0
  and redis.call('EXISTS', replays, turns) > 0
then
  redis.pcall('DEL', replays, turns)
end
return { moved }
