-- Moves a page of what others hold to the partition's new owner. Gives whether there may be more, and what was deleted.
if not has_turn(argument()) then return false end

for _, stream in ipairs({main, replay}) do
  local stranger = strangers(stream, owner)[1]
  if stranger then
    local ids, claimed, lost = {}, {}, {}
    for _, row in ipairs(redis.call('XPENDING', stream, group, '-', '+', 256, stranger)) do append(ids, row[1]) end
    for _, id in ipairs(call_for(ids, {'XCLAIM', stream, group, owner, 0}, {'JUSTID'})) do claimed[id] = true end
    for _, id in ipairs(ids) do
      if not claimed[id] then append(lost, stream == main and id or 'replay:' .. id) end
    end
    finish(lost)
    return {1, lost}
  end
end
return {0}
