-- Begins every script of an active cursor: checks and extends its turn, and saves how far it has come.
local epoch = argument()
if not has_turn(epoch) or not position() then return false end
extend_turn()

-- Saves come over two connections, so an older one may come late.
local function advance(id, read)
  if before(position(), id) then move(id, read) end
end

advance(argument(), argument())
if number() == 1 then redis.call('HDEL', turn, 'deaths') end

