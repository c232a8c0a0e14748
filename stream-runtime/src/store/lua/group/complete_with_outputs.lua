-- For each run whose entries are all unsettled, whoever holds them: adds its outputs, and acknowledges them.
-- Returns {each run's `RunStatus` as a number, 1 if any output was staged}.
local are_surely_ours, may_be_settled_elsewhere, may_be_undone = number() == 1, number() == 1, number() == 1
local COUNTS, PARTLY_PENDING, LATE, GONE = 0, 1, 2, 3
local statuses, refs, keys, runs, ref_count = {}, {}, {}, 0, 0

local function status_of(from, to)
  local count, unsettled, gone = to - from + 1, 0, 0
  for at = from, to do
    local ref = ARGV[at]
    if is_replay(ref) then
      unsettled = unsettled + (score_of(ref) and 1 or 0)
    elseif pending_row(ref) then
      unsettled = unsettled + 1
    elseif not exists(ref) then
      if score_of(ref) then
        unsettled = unsettled + 1
      else
        gone = gone + 1
      end
    end
  end
  if unsettled == count then return COUNTS end
  if gone == count and is_last_copy(ARGV[from], old_info, are_surely_ours, may_be_settled_elsewhere, may_be_undone) then
    return COUNTS
  end
  return unsettled > 0 and PARTLY_PENDING or gone > 0 and GONE or LATE
end

-- As in `outputs.lua`, these change nothing, and fail before the first XADD if the settling would.
redis.call('XACK', main, group, '0-0')
if window then redis.call('HDEL', holders, '') end
if (window or 0) > 0 then redis.call('ZREMRANGEBYRANK', successes, 1, 0) end

while has_more_arguments() do
  local from, to = list_bounds()
  local status = status_of(from, to)
  runs = runs + 1
  statuses[runs] = status
  -- Entries that are no longer pending are completed again, which removes what an earlier try may have left.
  if status ~= PARTLY_PENDING then
    for at = from, to do
      refs[ref_count + at - from + 1] = ARGV[at]
    end
    ref_count = ref_count + to - from + 1
  end
  for _, idempotency_key in ipairs(window and list() or NOTHING) do
    if status == COUNTS then append(keys, idempotency_key) end
  end
  take_outputs(status == COUNTS)
end

save_tallies()
record_successes(keys)
complete(refs)
drop_progress(refs)
release_keys(keys)
return { statuses, has_staged and 1 or 0 }
