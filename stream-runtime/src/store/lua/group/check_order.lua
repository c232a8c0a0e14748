-- Finds out which entries must wait behind an earlier entry of their order key. For a key that is moving, it also
-- claims the next page of the entries that wait. They keep their tickets, so a lost reply cannot break the order.
-- Returns nil unless this process has the partition to itself, and {} if nothing waits at all. Otherwise it returns
--   {the rows of `deliver.lua`, for each key {the checked ids that have tickets, how many rows are its own, the first
--   id that still waits or nil}}.
if not is_owner(argument()) or not is_alone() then return false end
if redis.call('EXISTS', order) == 0 then return {} end

-- An entry that has failed or may be a suspect has to come by its due time.
local function claim_follower(id)
  local row = pending_row(main, id)
  if not row or row[2] ~= WAITING or row[4] > 1 or not entry_of(main, id) then return false end
  if row[4] == 1 and redis.call('HMGET', errors, id)[1] then return false end
  deliver(id, row[4] + 1)
  return true
end

local answers = {}
while has_more_arguments() do
  local after, most, checked = argument(), number(), list()
  local of, is_checked, is_moving = key_of(checked[1]), {}, after ~= ''
  for _, ticket in ipairs(checked) do is_checked[ticket] = true end
  local from = '(' .. (is_moving and after or of)
  local tickets, ids = redis.call('ZRANGEBYLEX', order, from, '(' .. of .. ':', 'LIMIT', 0, #checked + most + 1), {}
  for at, ticket in ipairs(tickets) do
    if at > 1 and not is_moving and not is_checked[tickets[1]] then break end
    ids[at] = id_of(ticket)
    expect(ids[at])
  end

  local stored, claimed, first_waiting = {}, 0, false
  for at, id in ipairs(ids) do
    if is_checked[tickets[at]] then
      append(stored, id)
      is_moving = true
    elseif is_moving and claimed < most and bytes_left > 0 and claim_follower(id) then
      claimed = claimed + 1
    else
      first_waiting = id
      break
    end
  end
  append(answers, {stored, claimed, first_waiting})
end
call_for(refs, {'ZREM', retry})
return {delivered(), answers}
