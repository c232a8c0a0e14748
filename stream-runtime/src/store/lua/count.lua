-- Counts a page of entries after an id without sending them. Gives their number and bytes, and the first and last id.
local entries, bytes = redis.call('XRANGE', key(), '(' .. argument(), '+', 'COUNT', number()), 0
if #entries == 0 then return {} end

for _, entry in ipairs(entries) do bytes = bytes + size(entry) end
return {#entries, bytes, entries[1][1], entries[#entries][1]}
