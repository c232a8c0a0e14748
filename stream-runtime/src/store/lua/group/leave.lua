-- Deletes a process's consumers that hold nothing, and ends the leases of the others. DELCONSUMER would drop a consumer's
-- pending entries for good.
local consumers, holds_entries = {ours.consumer, ours.consumer .. ':recovery'}, false
for _, consumer in ipairs(consumers) do
  for _, stream in ipairs({main, replay}) do
    local held = redis.pcall('XPENDING', stream, group, '-', '+', 1, consumer)
    if not is_error(held) and #held == 0 then redis.pcall('XGROUP', 'DELCONSUMER', stream, group, consumer) end
    holds_entries = holds_entries or #held > 0
  end
end
local _, mode = idle_of(consumers[1], 0)
if holds_entries then record_terms(consumers[1], 0, mode) else redis.pcall('HDEL', info, 'terms:' .. consumers[1]) end
