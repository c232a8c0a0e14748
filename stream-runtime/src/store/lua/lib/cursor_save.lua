-- Begins every script of a cursor's owner: checks and extends its ownership, and saves its position.
local epoch, saved = argument(), argument()
if not is_owner(epoch) or not position() or is_before(position(), saved) then return false end
extend_ownership()

-- Saves come over two connections, so an older one may come late.
local function advance(id, read)
  if is_before(position(), id) then move(id, read) end
end

advance(argument(), argument())
if number() == 1 then redis.call('HDEL', ownership, 'deaths') end
