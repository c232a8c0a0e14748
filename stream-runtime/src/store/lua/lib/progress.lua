-- The steps of entries. `progress` has a header for each entry that has any: how many records it has, what their fields
-- in `steps` begin with, its idempotency key, and the token of each fan-out. While it is a dead letter, that is in
-- `dead_progress`.
local progress, dead_progress, steps, tallies, signals, arrivals = key(), key(), key(), key(), key(), key()

local function escaped(text)
  return (text:gsub('%%', '%%25'):gsub(':', '%%3A'))
end

-- Lua is slow to turn a number into text.
local numerals = {}
local function numeral(position)
  numerals[position] = numerals[position] or string.format('%d', position)
  return numerals[position]
end

local function tokens_in(header)
  return { select(4, open(header)) }
end

-- Removes what these headers stand for.
local function drop_steps(headers)
  local fields, count = {}, 0
  for _, header in ipairs(headers) do
    local record_count, base, _, first_token = open(header)
    for position = 1, record_count do
      fields[count + position] = base .. numeral(position)
    end
    count = count + record_count
    for _, token in ipairs(first_token and tokens_in(header) or {}) do
      local parts = { token }
      for part = 0, (select(2, open(redis.call('HMGET', tallies, token)[1] or '')) or 0) / 512 do
        append(parts, token .. ':' .. part)
      end
      call_for(parts, { 'HDEL', tallies })
    end
  end
  call_for(fields, { 'HDEL', steps })
end

-- For entries that are settled for good. The signals for their keys go with them.
local function drop_progress(refs)
  if #refs == 0 or redis.call('EXISTS', progress) == 0 then return end
  local headers, fields, keys, has_signals = {}, {}, {}, redis.call('EXISTS', signals, tallies) > 0
  for at, header in ipairs(call_for(refs, { 'HMGET', progress })) do
    if header then
      headers[#headers + 1], fields[#fields + 1] = header, refs[at]
    end
    if header and has_signals then
      append(fields, '!' .. refs[at])
      append(keys, escaped((select(3, open(header)))))
    end
  end
  drop_steps(headers)
  call_for(fields, { 'HDEL', progress })
  call_for(keys, { 'HDEL', signals })
  call_for(keys, { 'ZREM', arrivals })
end

-- A replayed letter goes on from its steps, under its new ref.
local function revive_progress(letter_id, ref)
  local header = redis.call('HMGET', dead_progress, letter_id)[1]
  if not header then return end
  redis.call('HSET', progress, ref, header)
  redis.call('HDEL', dead_progress, letter_id)
  for _, token in ipairs(tokens_in(header)) do
    local tally = redis.call('HMGET', tallies, token)[1]
    if tally then redis.call('HSET', tallies, token, pack(ref, select(2, open(tally)))) end
  end
end

local function drop_dead_progress(letter_id)
  local header = redis.call('HMGET', dead_progress, letter_id)[1]
  if not header then return end
  drop_steps({ header })
  redis.call('HDEL', dead_progress, letter_id)
end
