-- The waiting room, where an entry has all that it needs: a record, a copy, and a score in `times`.
--
-- A ref is an id, after "replay:" for a replayed letter. `lanes` lists the entries that have a key, by key and then by
-- id.
-- `unlisted` has those that are not in the stream's pending list.
-- `slots` has the lane of each entry that may run under its key's limits, and those entries by that lane.
local main, times, records, copies, lanes, unlisted, losses, slots =
  key(), key(), key(), key(), key(), key(), key(), key()

-- A score is one of these bands plus a time or a turn. All lie in the far future, so that a worker of format 1 counts
-- these entries as scheduled, and never takes one. A lane whose key has no room is parked: SET_ASIDE plus a time.
local BAND = 2 ^ 43
local DUE, LEASED, TURN, SET_ASIDE, BEHIND_KEY = BAND, 2 * BAND, 3 * BAND, 4 * BAND, 5 * BAND

local first_byte, letter, pack, open = string.byte, string.char, cmsgpack.pack, cmsgpack.unpack
local REPLAY_INITIAL, TURN_INITIAL = first_byte('r'), first_byte('t')

local function is_replay(ref)
  return first_byte(ref) == REPLAY_INITIAL
end

-- A lane's name begins with "t" if its key takes turns, and with "k" if it keeps order.
local function takes_turns(lane)
  return first_byte(lane) == TURN_INITIAL
end

-- Puts a letter for its length before each number, so that refs sort as text.
local function sortable(ref)
  local start, millis, sequence = ref:match('^(%D*)(%d+)-(%d+)$')
  return start .. letter(64 + #millis) .. millis .. '-' .. letter(64 + #sequence) .. sequence
end

local function ref_in(lane, member)
  return (member:sub(#lane + 1):gsub('%u', ''))
end

-- Returns the deliveries, the owner or '', the cause of the wait, the lane or '', the size, and the failures or ''.
local function open_record(record)
  if record then return open(record) end
  return 0, '', 'retry', '', 0, ''
end

-- Redis checks maxmemory only until a script's first write. This no-op write lets later ones succeed on a full server.
local has_written = false
local function pass_memory_limit()
  has_written = has_written or redis.call('ZREM', times, '')
end

-- Whether the server has memory for copies. It tells only before a script's first write.
local function has_room_for_copies()
  local has_room = not is_error(redis.pcall('HSET', copies, '', ''))
  if has_room then redis.call('HDEL', copies, '') end
  pass_memory_limit()
  return has_room
end

local function score_of(ref)
  return tonumber(redis.call('ZSCORE', times, ref))
end

local function scored(from, to, most)
  return redis.call('ZRANGE', times, from, to, 'BYSCORE', 'LIMIT', 0, most)
end

-- Entries that have not run keep the order of their stream. A score has room for 512 ids in a millisecond.
local function due_in_stream_order(ref)
  local millis, sequence = ref:match('(%d+)-(%d+)')
  return DUE + math.min(millis + math.min(tonumber(sequence), 511) / 512, now())
end

local last_turn
local function next_turn()
  last_turn = last_turn
    or redis.call('ZRANGE', times, SET_ASIDE - 1, TURN, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  last_turn = (last_turn or TURN) + 1
  return last_turn
end

local function refs_in(lane, most, after)
  local refs = redis.call(
    'ZRANGE',
    lanes,
    '(' .. lane .. (after and sortable(after) or ''),
    '(' .. lane .. '~',
    'BYLEX',
    'LIMIT',
    0,
    most
  )
  for at = 1, #refs do
    refs[at] = ref_in(lane, refs[at])
  end
  return refs
end

-- Lets the first entry of a lane run, if it has waited for an earlier one.
local has_woken = false
local function wake(lane)
  local ref = refs_in(lane, 1)[1]
  local score = ref and score_of(ref) or 0
  has_woken = has_woken or score >= SET_ASIDE
  if score >= BEHIND_KEY then
    redis.call('ZADD', times, score - BEHIND_KEY + DUE, ref)
  elseif score >= SET_ASIDE then
    redis.call('ZADD', times, next_turn(), ref)
  end
end

-- A key's one holder may stand by itself, without a list around it.
local function open_holders(stored)
  return stored and (first_byte(stored) < 128 and { stored } or open(stored)) or {}
end

-- Frees the slots that these entries have, and wakes their lanes.
local function release_slots(refs)
  if #refs == 0 or redis.call('EXISTS', slots) == 0 then return end
  local gone, is_gone, names, updates, NONE = {}, {}, {}, {}, {}
  for at, lane in ipairs(call_for(refs, { 'HMGET', slots })) do
    if lane then
      gone[#gone + 1], is_gone[refs[at]] = refs[at], true
      if not is_gone[lane] then
        names[#names + 1], is_gone[lane] = lane, true
      end
    end
  end
  for at, holders in ipairs(call_for(names, { 'HMGET', slots })) do
    local left = not is_gone[holders] and {}
    for _, ref in ipairs(left and open_holders(holders) or NONE) do
      if not is_gone[ref] then left[#left + 1] = ref end
    end
    if left and left[1] then
      append(append(updates, names[at]), pack(left))
    else
      gone[#gone + 1] = names[at]
    end
  end
  call_for(gone, { 'HDEL', slots })
  call_for(updates, { 'HSET', slots })
  for _, lane in ipairs((#names == 1 or redis.call('EXISTS', lanes) == 1) and names or {}) do
    wake(lane)
  end
end

-- Collects entries that leave their lanes. The second function takes them out, and wakes the next of each lane.
local function departures()
  local members, left, has_left = {}, {}, {}
  return function(lane, ref)
    if lane == '' then return end
    members[#members + 1] = lane .. sortable(ref)
    if not has_left[lane] then
      left[#left + 1], has_left[lane] = lane, true
    end
  end, function()
    call_for(members, { 'ZREM', lanes })
    for _, lane in ipairs(left) do
      wake(lane)
    end
  end
end

-- Gives entries their lanes and their scores. Each is {ref, score, lane, the lane that it has had, whether to park it}.
-- One that is due waits for its turn instead, or behind an earlier entry of its lane if we keep order.
local function place(entries, keeps_order)
  local leave, close_up = departures()
  local members, firsts, scores = {}, {}, {}
  for _, entry in ipairs(entries) do
    local ref, _, lane, old_lane = unpack(entry)
    if lane ~= old_lane then
      leave(old_lane, ref)
      -- A lane has one entry with a turn, which is this one if the lane is new.
      if takes_turns(lane) then firsts[lane] = firsts[lane] or refs_in(lane, 1)[1] or ref end
      if lane ~= '' then append(append(members, '0'), lane .. sortable(ref)) end
    end
  end
  close_up()
  call_for(members, { 'ZADD', lanes })
  for at, entry in ipairs(entries) do
    local ref, score, lane = unpack(entry)
    if lane ~= '' and score < LEASED then
      firsts[lane] = firsts[lane] or refs_in(lane, 1)[1]
      if takes_turns(lane) then
        score = firsts[lane] == ref and next_turn() or SET_ASIDE
      elseif keeps_order and firsts[lane] ~= ref then
        score = score - DUE + BEHIND_KEY
      elseif entry[5] then
        score = score - DUE + SET_ASIDE
      end
    end
    scores[2 * at - 1], scores[2 * at] = score, ref
  end
  call_for(scores, { 'ZADD', times })
end

local function leave_room(refs)
  if #refs == 0 then return end
  release_slots(refs)
  if redis.call('EXISTS', times, records) == 0 then return end
  local leave, close_up = departures()
  for at, record in
    ipairs((#refs < 8 or redis.call('EXISTS', lanes) == 1) and call_for(refs, { 'HMGET', records }) or {})
  do
    leave((select(4, open_record(record))), refs[at])
  end
  call_for(refs, { 'ZREM', times })
  call_for(refs, { 'HDEL', records })
  call_for(refs, { 'HDEL', copies })
  if redis.call('EXISTS', unlisted) == 1 then
    local members = {}
    for at = 1, #refs do
      members[at] = sortable(refs[at])
    end
    call_for(members, { 'ZREM', unlisted })
  end
  close_up()
end

-- Acknowledges entries, and removes all that the group has stored about them.
local function complete(refs)
  local ids, count = with_capacity(#refs), 0
  for at = 1, #refs do
    if first_byte(refs[at]) ~= REPLAY_INITIAL then
      count = count + 1
      ids[count] = refs[at]
    end
  end
  call_for(ids, { 'XACK', main, group })
  leave_room(refs)
end

-- For pending entries that were trimmed before they had a copy.
local function record_losses(refs)
  if #refs == 0 then return end
  complete(refs)
  redis.call('HINCRBY', losses, 'pending', #refs)
end

local function is_unsettled(ref)
  return score_of(ref) ~= nil or (not is_replay(ref) and pending(ref) ~= nil)
end

-- Whether an entry in the room has been acknowledged past it, or delivered anew, as in a group that was created again.
-- One that is in neither its stream nor the pending list has only its copy left, and so must run.
local function has_left_another_way(ref, row)
  if row then return row[2] ~= WAITING end
  return exists(ref)
end

-- Lets in an entry that has no marker in the pending list, under a ref that is free. Returns that ref.
local function enter_unlisted(ref, score, cause, failures, copy)
  while is_replay(ref) and redis.call('HEXISTS', records, ref) == 1 do
    ref = ref:gsub('%d+$', function(sequence)
      return string.format('%d', sequence + 1)
    end)
  end
  if copy then redis.call('HSET', copies, ref, copy) end
  redis.call('HSET', records, ref, pack(0, '', cause, '', copy and #copy or 0, failures))
  redis.call('ZADD', unlisted, 0, sortable(ref))
  redis.call('ZADD', times, score, ref)
  return ref
end

local function copy_from_stream(ref)
  local entry = not is_replay(ref) and redis.call('XRANGE', main, ref, ref)[1]
  return entry and pack(entry[2])
end
