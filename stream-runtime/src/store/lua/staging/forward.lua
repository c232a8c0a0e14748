-- Adds a page of staged outputs to their target, unless some of them have been added before. The mark is the id, in the
-- staging stream, of the last one that was.
-- Returns the mark. It fails only if it has added nothing.
local marks, epoch, after = key(), argument(), argument()
local schedule, signals = #KEYS == 4 and schedule_keys(), #KEYS > 4 and signal_keys()
local stream = key()
local old_mark = redis.call('HMGET', marks, epoch)[1] or '0-0'
-- A mark before the one that the page follows means that a failover has lost the outputs between.
if is_before(old_mark, after) or not is_before(old_mark, ARGV[3]) then return old_mark end

-- A script does not roll back. This fails before the first XADD if the mark cannot be written, or memory is full.
redis.call('HSET', marks, epoch, old_mark)
local function add(output)
  if stream then return redis.pcall('XADD', stream, '*', cmsgpack.unpack(output)) end
  local is_done, problem = pcall(schedule and change_schedule or deliver, schedule or signals, output)
  return not is_done and { err = problem }
end

local mark = old_mark
for at = 3, #ARGV, 2 do
  local reply = add(ARGV[at + 1])
  if is_error(reply) and mark == old_mark then return reply end
  if is_error(reply) then break end
  mark = ARGV[at]
end
save_tallies()
redis.call('HSET', marks, epoch, mark)
if schedule then renew_quiet(schedule) end
return mark
