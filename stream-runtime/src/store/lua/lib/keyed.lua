-- Shared by the scripts that deduplicate or keep order.
--
-- `holders` names the entry that may run for each dedupe record. `order` lists each entry that waits in an ordered
-- group by its ticket: its key with its length before it, and then its id at a fixed width. So a key's tickets sort
-- by id, and only the first has a due time.
local holders, order = key(), key()

local function key_of(ticket) return ticket:sub(1, -42) end

local function id_of(ticket) return table.concat({ticket:sub(-41):match('^0*(%d+)-0*(%d+)$')}, '-') end

local function first_ticket(of)
  return redis.call('ZRANGEBYLEX', order, '[' .. of, '(' .. of .. ':', 'LIMIT', 0, 1)[1]
end

-- Makes a key's first entry due, and drops the tickets of entries that are gone.
local function wake_first_of_key(of)
  for _ = 1, 100 do
    local ticket = first_ticket(of)
    if not ticket then return end
    local id = id_of(ticket)
    local row = pending(main, id)
    if row and row[2] == WAITING then redis.call('ZADD', retry, 'NX', now(), id) end
    if row and (row[2] ~= WAITING or exists(main, id)) then return end
    redis.call('ZREM', order, ticket)
  end
end

