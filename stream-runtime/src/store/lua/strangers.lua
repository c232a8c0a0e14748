-- The consumers that hold entries of a stream, other than the waiting one and those named.
local function strangers(stream, ...)
  local known, names, summary = {[WAITING] = true}, {}, redis.pcall('XPENDING', stream, group)
  for _, name in ipairs({...}) do known[name] = true end
  for _, row in ipairs(not failed(summary) and summary[4] or {}) do
    if not known[row[1]] then append(names, row[1]) end
  end
  return names
end

-- A process that has lost its turn may still read, and what it got comes before anything that we read later.
local function is_alone()
  return #strangers(main, owner, owner .. ':recovery') + #strangers(replay, owner, owner .. ':recovery') == 0
end

