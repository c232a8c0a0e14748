-- Shared by the scripts of `fair_by`. An entry that is set aside has its turn as a negative score in the retry set, so
-- it is always due, and the lowest comes back first. `turns` has the last turn that each key was given.
local turns = key()

-- The lowest turn, or nil if nothing is set aside.
local function current_turn()
  local lowest = tonumber(redis.call('ZRANGE', retry, 0, 0, 'WITHSCORES')[2])
  return lowest and lowest < 0 and lowest or nil
end

local function count_set_aside() return redis.call('ZCOUNT', retry, '-inf', '(0') end

-- Lua would write a number of this size with an exponent, and lose digits.
local function as_score(turn) return string.format('%d', turn) end

