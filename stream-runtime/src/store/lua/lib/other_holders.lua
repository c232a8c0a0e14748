-- A process that has lost its ownership may still read, and what it got comes before anything that we read later.
local function is_alone()
  for name in pairs(holder_counts()) do
    if name ~= WAITING and name ~= owner and name ~= owner .. ':recovery' then return false end
  end
  return true
end
