-- Leases entries of the room that are due, or whose lease has ended. Those whose turn has come share the page with
-- them.
-- Returns {the rows, how many were abandoned, the ms until the next is due or nil, 1 if format 1 has left entries, the
--   slots that were given}.
local tried, connected, count, choice, luck = key(), number(), number(), argument(), number()
local consumer, time = ours.consumer .. ':recovery', now()

-- The score of the first entry from a score on. Most bands are empty, so one answer often serves several.
local found_from, found_score = math.huge, nil
local function first_from(score)
  if score < found_from or score > found_score then
    local first = redis.call('ZRANGE', times, score, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    found_from, found_score = score, tonumber(first[2]) or math.huge
  end
  return found_score
end
local has_old_format, first_due = first_from(-BAND) < DUE, first_from(DUE)
local first_leased, first_parked = first_from(LEASED), first_from(SET_ASIDE + 1)

-- No entry waits behind its key once the group has ceased to keep order.
local freed = (ours.mode == 'ordered' or first_from(BEHIND_KEY) == math.huge) and {}
  or redis.call('ZRANGE', times, BEHIND_KEY, '+inf', 'BYSCORE', 'LIMIT', 0, 1000, 'WITHSCORES')
for at = 1, #freed, 2 do
  freed[at], freed[at + 1] = freed[at + 1] - BEHIND_KEY + DUE, freed[at]
end
pass_memory_limit()
call_for(freed, { 'ZADD', times })

if first_parked <= SET_ASIDE + time then unpark(time) end

local abandoned_refs = first_leased <= LEASED + time and scored(LEASED, LEASED + time, count) or {}
local refs = joined(abandoned_refs, first_due <= DUE + time and scored(DUE, DUE + time, count - #abandoned_refs) or {})
-- The clock decides who gets the odd place, so that pages of one entry starve neither kind.
for at, ref in ipairs(in_turns(math.max(count - #refs, math.floor((count + time % 2) / 2)), luck)) do
  table.insert(refs, math.min(2 * at - time % 2, #refs + 1), ref)
end
refs = slice(refs, 1, math.min(count, #refs))

-- XPENDING reads only forwards, so this asks for ever earlier and longer spans of time.
local function newest_untried()
  local last, span, rows_left = redis.pcall('XPENDING', main, group)[3], 1, 2048
  local to = last and tonumber(last:match('^%d+')) or -1
  while to >= 0 and rows_left > 0 do
    local from, upto = string.format('%.0f', math.max(to - span + 1, 0)), string.format('%.0f', to)
    local found = redis.pcall('XPENDING', main, group, from, upto, 1024, WAITING)
    for at = #found, 1, -1 do
      local id = found[at][1]
      local score = score_of(id) or 0
      local can_run = (score >= DUE and score <= DUE + time) or (score >= TURN and score < BEHIND_KEY)
      if can_run and not redis.call('ZSCORE', tried, id) then return id end
    end
    to, span, rows_left = to - span, 2 * span, rows_left - #found
  end
end

-- An entry that has failed before says less about the service than one that has never run.
local function random_due()
  local function below(score)
    return redis.call('ZCOUNT', times, '-inf', score - 1)
  end
  local before_due, before_turns, ref = below(DUE), below(TURN), nil
  local due = below(DUE + time + 1) - before_due
  for sample = 0, 15 do
    local rank = math.floor((luck + sample * 0.618) % 1 * (due + below(BEHIND_KEY) - before_turns))
    rank = rank < due and before_due + rank or before_turns + rank - due
    ref = redis.call('ZRANGE', times, rank, rank)[1]
    if not ref or select(6, open_record(redis.call('HMGET', records, ref)[1])) == '' then break end
  end
  return ref
end

if refs[1] and choice ~= '' then
  local has_ended = math.floor(score_of(refs[1]) / BAND) * BAND == LEASED
  refs = (has_ended or is_granted[refs[1]]) and { refs[1] }
    or { choice == 'newest' and newest_untried() or random_due() }
end

local abandoned, stale, lane_of_leased, stored = 0, {}, {}, call_for(refs, { 'HMGET', records })
prepare_to_lease(#refs)
for at = 1, #refs do
  if bytes_left <= 0 then break end
  local ref, record = refs[at], record_as_table(stored[at])
  local owner, lane = record.owner, record.lane
  -- After an outage every live worker's entries look abandoned, until it has had time to renew them.
  local patience = owner ~= '' and math.ceil(idle_of(owner, ours.idle) / 2 - connected) or 0
  if patience > 0 then
    redis.call('ZADD', times, LEASED + time + patience, ref)
  elseif is_stale(ref) then
    append(stale, ref)
  elseif lease(consumer, ours.idle, ref, record, record.deliveries + 1) then
    if owner ~= '' then abandoned = abandoned + 1 end
    if lane ~= '' and takes_turns(lane) then lane_of_leased[ref] = lane end
  end
end
local granted = end_turns(lane_of_leased)
local taken = finish_handing_out()
leave_room(stale)

found_from = math.huge
local wait = freed[1] and 0 or math.huge
for _, band in ipairs({ DUE, LEASED, TURN, SET_ASIDE }) do
  local first = wait > 0 and first_from(band == SET_ASIDE and band + 1 or band) or math.huge
  if first < band + BAND then wait = band == TURN and 0 or math.min(wait, math.max(0, first - band - time)) end
end
return { taken, abandoned, wait < math.huge and math.ceil(wait), has_old_format and 1 or 0, granted }
