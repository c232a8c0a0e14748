-- `holders` names the entry that may run for each idempotency key. Workers of format 1 use the same fields.
local holders = key()

local function holder_fields(keys)
  local fields = with_capacity(#keys)
  for at = 1, #keys do
    fields[at] = old_prefix .. keys[at]
  end
  return fields
end

local function release_keys(keys)
  call_for(holder_fields(keys), { 'HDEL', holders })
end
