-- Finds out which entries must wait behind an earlier entry of their order key. For a key that is moving, it also
-- leases the next page of the entries that wait. They stay in their lane, so a lost reply cannot break the order.
-- Returns nil unless this process has the partition to itself, and {} if nothing waits at all. Otherwise it returns
--   {the rows, for each key {how many rows are its own, the first id that still waits or nil}}.
if not is_owner(argument()) or not is_alone() then return false end
if redis.call('EXISTS', lanes) == 0 then return {} end

-- An entry that has failed or may be a suspect has to come by its due time.
local function follow(ref, stored)
  local it = record_as_table(stored)
  if it.owner ~= '' or it.failures ~= '' or it.deliveries > 1 or it.cause == 'behind_copy' then return false end
  return not is_stale(ref) and lease(owner .. ':recovery', idle, ref, it, it.deliveries + 1)
end

-- The copy that it waits for may be one of its followers. Under a lease, that copy would keep their idempotency key for
-- good.
local function waits_for_a_copy(record)
  return select(3, open_record(record)) == 'behind_copy'
end

local answers = {}
while has_more_arguments() do
  local lane, after, most, checked = argument(), argument(), number(), list()
  local is_checked, is_moving, followers, first_waiting, stored = {}, after ~= '', 0, false, nil
  for _, id in ipairs(checked) do
    is_checked[id] = true
  end
  local refs = refs_in(lane, #checked + most + 1, is_moving and after)
  for at, ref in ipairs(refs) do
    local may_follow = not is_checked[ref] and is_moving and followers < most and bytes_left > 0
    stored = stored or (may_follow and call_for(refs, { 'HMGET', records }))
    if is_checked[ref] then
      is_moving = true
    elseif may_follow and not waits_for_a_copy(stored[at - 1]) and follow(ref, stored[at]) then
      followers = followers + 1
    else
      first_waiting = ref
      break
    end
  end
  append(answers, { followers, first_waiting })
end
return { finish_handing_out(), answers }
