-- Deletes the named consumers, unless they hold something: DELCONSUMER would drop that for good.
while more() do
  local consumer = argument()
  for _, stream in ipairs({main, replay}) do
    local held = redis.pcall('XPENDING', stream, group, '-', '+', 1, consumer)
    if not failed(held) and #held == 0 then redis.pcall('XGROUP', 'DELCONSUMER', stream, group, consumer) end
  end
end
