-- Shared by a cursor's scripts. `read` is how many entries the stream had ever had up to the position, or ''.
local cursors = key()

local function position()
  return redis.call('HGET', cursors, group)
end

local function move(id, read)
  redis.call('HSET', cursors, group, id)
  redis.call('HSET', ownership, 'read', read)
end

-- `halts_at` is 'possible', 'certain' or 'none'.
local function halts(halts_at, is_certain)
  return halts_at == 'possible' or (halts_at == 'certain' and is_certain)
end

-- The first and last id, and how many entries have been added and removed, as far as the server knows.
local function bounds()
  if redis.call('EXISTS', main) == 0 then return { last = '0-0', added = 0, removed = 0 } end
  local stream = as_table(redis.call('XINFO', 'STREAM', main))
  local first, added, last_deleted = stream['first-entry'], stream['entries-added'], stream['max-deleted-entry-id']
  return {
    entry = first,
    first = first and first[1],
    last = stream['last-generated-id'],
    length = stream.length,
    added = added,
    removed = added and added - stream.length,
    deleted = last_deleted ~= '0-0' and last_deleted ~= redis.call('HMGET', losses, 'erased_last')[1],
  }
end

-- Returns nil if there are more entries than `most`, or more than 2 MiB of them.
local function count_range(from, to, most)
  local count, bytes, page = 0, 0, 2
  while count <= most and bytes <= 2097152 do
    local entries = redis.call('XRANGE', main, from, to, 'COUNT', page)
    count = count + #entries
    if #entries < page or entries[page][1] == to then return count end
    for _, entry in ipairs(entries) do
      bytes = bytes + size_of(entry)
    end
    from, page = '(' .. entries[page][1], math.min(4 * page, 256)
  end
end

-- How many of the entries that the stream has ever had are not ahead of an id now. Redis keeps no such count, so this
-- needs few entries on one side of the id, and returns nil otherwise. `expected` is what the cursor has counted, if
-- known.
local function count_passed(stream, id, expected)
  local MOST = 1024
  if not stream.added or is_before(stream.last, id) then return nil end
  if id == stream.last then return stream.added end
  local ahead = stream.added - (expected or stream.added) <= MOST and count_range('(' .. id, stream.last, MOST)
  if ahead then return stream.added - ahead end
  local behind = count_range('-', id, MOST)
  return behind and stream.removed + behind
end

-- For when the cursor's count has come to include the entries that an operator has erased.
local function forget_erased()
  if redis.call('HEXISTS', losses, 'erased') == 1 then redis.call('HSET', losses, 'erased', 0) end
end

-- Puts the cursor after an id or '$'. Entries that were trimmed before now do not count as a gap.
local function place_cursor(id)
  local stream = bounds()
  redis.call('HDEL', ownership, 'removed', 'uncounted_since')
  forget_erased()
  if stream.first and id ~= '$' and is_before(id, stream.first) then
    move(previous(stream.first), stream.removed or '')
  elseif id == '$' or id == stream.last or (not stream.first and is_before(id, stream.last)) then
    move(stream.last, stream.added or '')
  else
    local read = count_passed(stream, id)
    -- Without a count, only a position right before the next entry shows that nothing is missing there.
    local following = stream.added and not read and not exists(id) and first_after(main, id)
    move(following and previous(following[1]) or id, read or '')
  end
end

-- The one entry of the stream that may be in the room is the next to run.
local function waiting_entry()
  local member = redis.call('ZRANGE', unlisted, '-', '(r', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and ref_in('', member)
end

local function is_ahead(ref)
  if is_replay(ref) then return score_of(ref) ~= nil end
  return is_before(position(), ref)
end
