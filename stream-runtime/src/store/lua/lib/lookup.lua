-- Shared by the scripts that look up many entries by id. Redis searches a whole node of the stream for each command,
-- so these functions fetch several entries with one where they can.
local expected = {}

-- Names an id that the script is going to look up.
local function expect(id)
  expected[id] = true
end

-- `fetch` gets an id and how many rows the last fetch has served, and returns rows from that id on.
local function remembering(fetch)
  local rows, hits = {}, 0
  return function(id)
    if not rows[id] then
      local fetched = fetch(id, hits)
      for at = 1, #fetched do
        rows[fetched[at][1]] = fetched[at]
      end
      hits = 0
    end
    hits = hits + 1
    return rows[id]
  end
end

local pending_row = remembering(function(id, hits)
  return pending_between(id, '+', math.min(2 * hits + 2, 128))
end)

-- Any other entry may be huge, so this fetches only expected ids that leave no room for one between them.
local entry_of = remembering(function(id, hits)
  local millis, sequence = id:match('(%d+%-)(%d+)')
  local last = id
  for step = 1, math.min(2 * hits, 128) do
    local following = millis .. string.format('%d', sequence + step)
    if not expected[following] then break end
    last = following
  end
  return redis.call('XRANGE', stream_key, id, #sequence < 15 and last or id)
end)

-- Renews a lease in the pending list, once `renew_all` is called. Returns 'held', 'lost' (another worker has the entry
-- or has settled it), 'trimmed' (it is ours, but deleted from its stream) or 'vanished' (deleted and not pending).
local ids_by_holder = {}
local function renew(id, holder, deliveries)
  local row = pending_row(id)
  local is_ours = has_lease(row, holder, deliveries)
  -- Claiming a deleted entry would drop it from the pending list.
  if (is_ours or not row) and not entry_of(id) then return is_ours and 'trimmed' or 'vanished' end
  if is_ours then ids_by_holder[holder] = append(ids_by_holder[holder] or {}, id) end
  return is_ours and 'held' or 'lost'
end

local function renew_all()
  for holder, ids in pairs(ids_by_holder) do
    call_for(ids, { 'XCLAIM', stream_key, group, holder, 0 }, { 'JUSTID' })
  end
end
