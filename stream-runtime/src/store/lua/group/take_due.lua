-- Claims waiting entries that are due. Those that `fair_by` has set aside have negative scores, and share the page with
-- the retries.
-- Returns {the rows of `deliver.lua`, the ms until the next entry is due or nil}.
local tried, count, choice, luck, time, taken = key(), number(), argument(), number(), now(), {}
local due_refs = redis.call('ZRANGEBYSCORE', retry, 0, time, 'LIMIT', 0, count)
-- The clock decides who gets the odd place, so that pages of one entry starve neither kind.
local share = math.max(count - #due_refs, math.floor((count + time % 2) / 2))
local set_aside = redis.call('ZRANGEBYSCORE', retry, '-inf', '(0', 'LIMIT', 0, share)
for at, ref in ipairs(set_aside) do table.insert(due_refs, math.min(2 * at - time % 2, #due_refs + 1), ref) end
due_refs = slice(due_refs, 1, math.min(count, #due_refs))
-- The newest entries that are pending may be held by other workers, each for a trial of its own.
local function newest_untried()
  local last = redis.pcall('XPENDING', main, group)[3]
  for _, entry in ipairs(last and redis.call('XREVRANGE', main, last, '-', 'COUNT', 8) or {}) do
    local due = tonumber(redis.call('ZSCORE', retry, entry[1]))
    if due and due <= time and not redis.call('ZSCORE', tried, entry[1]) then return entry[1] end
  end
end
-- An entry that has failed before says less about the service than one that has never run.
local function random_due()
  local due, ref = redis.call('ZCOUNT', retry, '-inf', time), nil
  for sample = 0, 15 do
    local rank = math.floor((luck + sample * 0.618) % 1 * due)
    ref = redis.call('ZRANGE', retry, rank, rank)[1]
    if not redis.call('HMGET', errors, ref)[1] then break end
  end
  return ref
end

if due_refs[1] and choice ~= '' then due_refs = {choice == 'newest' and newest_untried() or random_due()} end

for _, ref in ipairs(due_refs) do expect(ref) end

for _, ref in ipairs(due_refs) do
  if bytes_left <= 0 then break end
  local stream, id = locate(ref)
  local row = pending_row(stream, id)
  if row and row[2] == WAITING then
    deliver(ref, row[4] + 1)
  elseif not row then
    if exists(stream, id) then remove_records({ref}) else report_lost(ref) end
  end
  append(taken, ref)
end
local reply = delivered()
call_for(taken, {'ZREM', retry})

local due = redis.call('ZRANGE', retry, 0, 0, 'WITHSCORES')[2]
return {reply, due and math.max(0, due - time) or false}
