-- Creates a group that is missing, and records its settings and this process's terms.
-- Returns {1 if it was created, its last delivered id, its oldest pending id}.
local consumer, mode, idle, start, again = ours.consumer, ours.mode, ours.idle, argument(), number() == 1

-- Only a worker can free a full server, so its group must be created there too.
pcall(pass_memory_limit)
local created = not group_info(main, group)
if created then
  local stream = redis.call('EXISTS', main) == 1 and as_table(redis.call('XINFO', 'STREAM', main)) or { length = 0 }
  local last, first, added = stream['last-generated-id'] or '0-0', stream['first-entry'], stream['entries-added'] or 0
  if again and is_before(last, start) then start = '0-0' end
  redis.call('XGROUP', 'CREATE', main, group, start, 'MKSTREAM')
  redis.pcall('HSET', info, 'created', now())
  -- With this count, Redis 7 can tell what is trimmed before the group's first read.
  local read = (start == '$' or start == last) and added
    or is_before(start, first and first[1] or last) and added - stream.length
  if read and group_info(main, group).lag ~= nil then
    redis.pcall('XGROUP', 'SETID', main, group, start, 'ENTRIESREAD', read)
  end
end

if mode ~= '' then
  -- Consumers without terms keep the group's idle time as it was, before ours replaces it.
  local group_idle = recorded_terms(consumer)
  for _, row in ipairs(group_idle > idle and redis.call('XINFO', 'CONSUMERS', main, group) or {}) do
    local name = as_table(row).name
    if name ~= WAITING and not select(2, recorded_terms(name)) then record_terms(name, group_idle, 'unknown') end
  end
  record_terms(consumer, idle, mode)
end

note_format(false)
redis.pcall('HSET', info, unpack(remaining()))
return { created and 1 or 0, group_info(main, group)['last-delivered-id'], redis.call('XPENDING', main, group)[2] }
