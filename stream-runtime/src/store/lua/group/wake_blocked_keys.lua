-- Wakes a page of order keys, in case another client has settled or deleted their first entry.
-- Returns the place to go on after, or '' at the end.
local after = argument()
for _ = 1, 64 do
  local ticket = redis.call('ZRANGEBYLEX', order, '(' .. after, '+', 'LIMIT', 0, 1)[1]
  if not ticket then return '' end
  pass_memory_limit()
  wake_first_of_key(key_of(ticket))
  after = key_of(ticket) .. ':'
end
return after
