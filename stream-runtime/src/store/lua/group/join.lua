-- Creates whatever is missing of a group, and records its settings and this process's terms.
-- Returns {1 if it was created, 1 if its replay stream can be read, its last delivered id, its oldest pending id}.
local consumer, mode, idle, start, again = ours.consumer, ours.mode, ours.idle, argument(), number() == 1
local replays = mode ~= ''

-- Only a worker can free a full server, so its group must be created there too.
pcall(pass_memory_limit)
local created = not group_info(main, group)
if created then
  if again and (redis.call('EXISTS', main) == 0
      or is_before(as_table(redis.call('XINFO', 'STREAM', main))['last-generated-id'], start)) then
    start = '0-0'
  end
  redis.call('XGROUP', 'CREATE', main, group, start, 'MKSTREAM')
end

local function has_replay() return replays and not is_error(redis.pcall('XPENDING', replay, group)) end
if replays and not has_replay() then redis.pcall('XGROUP', 'CREATE', replay, group, '0', 'MKSTREAM') end

if replays then
  -- Consumers without terms keep the group's idle time as it was, before ours replaces it.
  local group_idle = recorded_terms(consumer)
  for _, row in ipairs(group_idle > idle and redis.call('XINFO', 'CONSUMERS', main, group) or {}) do
    local name = as_table(row).name
    if name ~= WAITING and not select(2, recorded_terms(name)) then record_terms(name, group_idle, 'unknown') end
  end
  record_terms(consumer, idle, mode)
end
redis.pcall('HSET', info, unpack(remaining()))

local position, oldest = group_info(main, group)['last-delivered-id'], redis.call('XPENDING', main, group)[2]
return {created and 1 or 0, has_replay() and 1 or 0, position, oldest}
