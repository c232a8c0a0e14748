-- Comes first in every script. Libraries and then the script itself take their keys and arguments in order, with the
-- functions below. A "list" among the arguments is a count and then that many items.
--
-- Every script may be sent twice without harm, since a reply can be lost.
local key_at, argument_at = 0, 0
-- A local is quicker to reach than a global, which counts in loops over many entries.
local KEYS, ARGV, redis, type = KEYS, ARGV, redis, type
-- A call that has more arguments than a host takes comes as one: the keys that did not fit, and the arguments.
if #ARGV == 1 and ARGV[1]:sub(1, 2) == '\193\193' then
  local declared, further, arguments = KEYS, cmsgpack.unpack(ARGV[1]:sub(3))
  KEYS, ARGV = {}, arguments
  for _, names in ipairs({ declared, further }) do
    for _, name in ipairs(names) do
      KEYS[#KEYS + 1] = name
    end
  end
end
local argument_count = #ARGV

local function key()
  key_at = key_at + 1
  return KEYS[key_at]
end

local function argument()
  argument_at = argument_at + 1
  return ARGV[argument_at]
end

local function number()
  return tonumber(argument())
end

local function has_more_arguments()
  return argument_at < argument_count
end

local cached_time

local function now()
  if not cached_time then
    local time = redis.call('TIME')
    cached_time = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return cached_time
end

local function is_error(reply)
  return type(reply) == 'table' and reply.err
end

-- WAIT confirms nothing after a script that wrote nothing. This writes, leaves the hash as it was, and passes the
-- memory limit.
-- The long value makes Redis keep the hash as a table: it searches a small one field by field, which costs more than
-- the rest.
local function touch(hash)
  redis.call('HDEL', hash, '')
  redis.call('HSET', hash, '', string.rep(' ', 65))
  redis.call('HDEL', hash, '')
end

-- A flat list of names and values as a table.
local function as_table(list)
  local values = {}
  for at = 1, #list, 2 do
    values[list[at]] = list[at + 1]
  end
  return values
end

-- Ids are compared as text, since Lua's numbers cannot hold them.
local function is_before(a, b)
  local a_millis, a_sequence = a:match('(%d+)-(%d+)')
  local b_millis, b_sequence = b:match('(%d+)-(%d+)')
  if a_millis == b_millis then
    a, b = a_sequence, b_sequence
  else
    a, b = a_millis, b_millis
  end
  return #a < #b or (#a == #b and a < b)
end

-- The greatest id below this one. Ids are text, since Lua's numbers cannot hold them.
local function previous(id)
  local function less_one(digits)
    local head, digit, zeros = digits:match('^(%d-)([1-9])(0*)$')
    return ((head .. (digit - 1) .. string.rep('9', #zeros)):gsub('^0(%d)', '%1'))
  end
  local millis, sequence = id:match('(%d+)-(%d+)')
  if sequence ~= '0' then return millis .. '-' .. less_one(sequence) end
  return less_one(millis) .. '-18446744073709551615'
end

local function size_of(entry)
  local bytes = 0
  for _, item in ipairs(entry[2]) do
    bytes = bytes + #item
  end
  return bytes
end

local function first_after(stream, id)
  if id == '18446744073709551615-18446744073709551615' then return nil end
  return redis.call('XRANGE', stream, '(' .. id, '+', 'COUNT', 1)[1]
end

-- What XINFO GROUPS says about one group, or nil.
local function group_info(stream, group)
  if redis.call('EXISTS', stream) == 0 then return nil end
  for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local info = as_table(row)
    if info.name == group then return info end
  end
end

local function append(items, item)
  items[#items + 1] = item
  return items
end

local function joined(items, more)
  local count = #items
  for at = 1, count > 0 and #more or 0 do
    items[count + at] = more[at]
  end
  return count > 0 and items or more
end

local function slice(items, from, to)
  if to - from < 4000 then return { unpack(items, from, to) } end
  local part = {}
  for at = from, to do
    part[at - from + 1] = items[at]
  end
  return part
end

-- Calls a function with the first of every `width` arguments that are left, without taking them.
local function preview(width, look)
  for at = argument_at + 1, #ARGV, width do
    look(ARGV[at])
  end
end

-- Takes a count, and then that many arguments.
local function list()
  local count = number()
  argument_at = argument_at + count
  return slice(ARGV, argument_at - count + 1, argument_at)
end

-- Takes a list without copying it, and returns where in ARGV it begins and ends.
local function list_bounds()
  local from = argument_at + 2
  argument_at = from - 1 + ARGV[from - 1]
  return from, argument_at
end

local function remaining()
  return slice(ARGV, argument_at + 1, #ARGV)
end

local function remaining_keys()
  return slice(KEYS, key_at + 1, #KEYS)
end

local NOTHING = {}

-- An empty list with room for so many items. One that has to grow is copied again and again.
local function with_capacity(count)
  return { unpack(NOTHING, 1, math.min(count, 4000)) }
end

local function call_between(head, items, from, to, tail)
  if #head == 2 and not tail then return redis.call(head[1], head[2], unpack(items, from, to)) end
  local command, length = { unpack(items, from - #head, to) }, #head + to - from + 1
  for at, word in ipairs(head) do
    command[at] = word
  end
  for at, word in ipairs(tail or NOTHING) do
    command[length + at] = word
  end
  return redis.call(unpack(command, 1, length + #(tail or NOTHING)))
end

-- Calls a command with the items between `head` and `tail`, 2,000 at a time, and joins the replies that are lists.
local function call_for(items, head, tail)
  local replies = {}
  for from = 1, #items, 2000 do
    local reply = call_between(head, items, from, math.min(from + 1999, #items), tail)
    if type(reply) == 'table' then replies = joined(replies, reply) end
  end
  return replies
end

-- Removes up to `most` members whose scores are below a time. Returns whether more are left.
local function remove_ended(set, time, most)
  local ended = redis.call('ZCOUNT', set, '-inf', time - 1)
  if ended > 0 then redis.call('ZREMRANGEBYRANK', set, 0, math.min(ended, most) - 1) end
  return ended > most
end
