-- Deletes a process's consumers that hold nothing, and ends the leases of the others. DELCONSUMER would drop a
-- consumer's pending entries for good.
local holds_entries = false
for _, consumer in ipairs({ ours.consumer, ours.consumer .. ':recovery' }) do
  local held = redis.pcall('XPENDING', main, group, '-', '+', 1, consumer)
  if not is_error(held) and #held == 0 then redis.pcall('XGROUP', 'DELCONSUMER', main, group, consumer) end
  holds_entries = holds_entries or #held > 0
end
local _, mode = idle_of(ours.consumer, 0)
if holds_entries then
  record_terms(ours.consumer, 0, mode)
else
  redis.pcall('HDEL', info, 'terms:' .. ours.consumer)
end
