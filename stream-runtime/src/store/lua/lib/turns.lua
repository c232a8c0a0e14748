-- Chooses entries from the lanes whose turn has come, as far as their keys have room. One entry of each lane has the
-- score of its turn, or of the time until which the lane is parked.
local visits, known_keys, is_granted = {}, {}, {}

-- The newest entry finds good ones behind bad ones, and a random one finds them in between.
local function entry_for_trial(lane, failed_trials, luck)
  local first, count =
    redis.call('ZLEXCOUNT', lanes, '-', '(' .. lane), redis.call('ZLEXCOUNT', lanes, '(' .. lane, '(' .. lane .. '~')
  local rank = first + (failed_trials % 2 == 0 and count - 1 or math.floor(luck * count))
  return count > 0 and ref_in(lane, redis.call('ZRANGE', lanes, rank, rank)[1])
end

-- Finds the entries that a lane can give, and the one after them.
local function plan_visit(visit, share, luck)
  local lane, it = visit.lane, known_keys[visit.lane]
  local has_expired = it and is_expired(visit.head)
  visit.count = (not it or has_expired) and share or math.min(share, (room_of(it)))
  visit.refs = visit.count > 0 and refs_in(lane, visit.count + 1) or {}
  if visit.refs[1] == nil then visit.refs[1] = visit.head end
  if has_expired then
    visit.count = 0
    while visit.count < share and visit.refs[visit.count + 1] and is_expired(visit.refs[visit.count + 1]) do
      visit.count = visit.count + 1
    end
  elseif it then
    local tried = it.failed_trials and visit.count > 0 and entry_for_trial(lane, it.failed_trials, luck)
    if tried and tried ~= visit.refs[1] then table.insert(visit.refs, 1, tried) end
    for at = 1, math.min(visit.count, #visit.refs) do
      is_granted[visit.refs[at]] = lane
    end
  end
end

-- Goes round the lanes, as often as it takes to fill the page.
local function in_turns(most, luck)
  local heads, names, has_visit, refs = scored(TURN, SET_ASIDE - 1, most), {}, {}, {}
  for at, record in ipairs(call_for(heads, { 'HMGET', records })) do
    local lane = select(4, open_record(record))
    if not takes_turns(lane) then
      refs[#refs + 1] = heads[at]
    elseif has_visit[lane] then
      redis.call('ZADD', times, SET_ASIDE, heads[at])
    else
      names[#names + 1], visits[#visits + 1], has_visit[lane] = lane, { lane = lane, head = heads[at] }, true
    end
  end
  if names[1] and are_keys_limited() then known_keys = load_keys(names) end
  local rounds = 0
  for _, visit in ipairs(visits) do
    plan_visit(visit, math.ceil(most / #heads), luck)
    rounds = math.max(rounds, math.min(visit.count, #visit.refs))
  end
  for round = 1, rounds do
    for _, visit in ipairs(visits) do
      if round <= visit.count and #refs < most then refs[#refs + 1] = visit.refs[round] end
    end
  end
  return refs
end

-- Takes the entries that were leased out of their lanes, and gives each lane its next turn or parks it. Returns the
-- ref, the lane and the flags of each that has got a slot.
local function end_turns(lane_of_leased)
  local members, scores, has_visit, granted = {}, {}, {}, {}
  for ref, lane in pairs(lane_of_leased) do
    members[#members + 1] = lane .. sortable(ref)
    if is_granted[ref] then
      local last = #granted
      granted[last + 1], granted[last + 2], granted[last + 3] = ref, lane, slot_flags(known_keys[lane])
      take_slot(known_keys[lane], lane, ref)
    end
  end
  call_for(members, { 'ZREM', lanes })
  for _, visit in ipairs(visits) do
    local at, it, score = 1, known_keys[visit.lane], nil
    while lane_of_leased[visit.refs[at]] do
      at = at + 1
    end
    local following = visit.refs[at]
    if following and it and not is_expired(following) then
      local room, time = room_of(it)
      score = room == 0 and SET_ASIDE + park_end(time, following)
    end
    -- A lane for which the page had no place keeps its turn.
    score = score or (following and (at > 1 or following ~= visit.head) and next_turn())
    if score and following ~= visit.head and not lane_of_leased[visit.head] then
      append(append(scores, SET_ASIDE), visit.head)
    end
    if score then append(append(scores, score), following) end
    has_visit[visit.lane] = true
  end
  call_for(scores, { 'ZADD', times })
  for _, lane in pairs(lane_of_leased) do
    if not has_visit[lane] then wake(lane) end
  end
  if next(known_keys) then save_keys(known_keys) end
  return granted
end

-- Gives a page of the lanes that are parked until before this time a turn.
local function unpark(time)
  local scores = {}
  for _, ref in ipairs(scored(SET_ASIDE + 1, math.min(SET_ASIDE + time, BEHIND_KEY - 1), 1000)) do
    append(append(scores, next_turn()), ref)
  end
  call_for(scores, { 'ZADD', times })
end
