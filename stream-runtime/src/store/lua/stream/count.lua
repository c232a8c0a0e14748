-- Counts a page of entries without sending them.
-- Returns {entries, bytes, first id, last id}, or nil at the end.
local entries, bytes = redis.call('XRANGE', key(), '(' .. argument(), '+', 'COUNT', number()), 0
if #entries == 0 then return false end

for _, entry in ipairs(entries) do
  bytes = bytes + size_of(entry)
end
return { #entries, bytes, entries[1][1], entries[#entries][1] }
