-- Renews the leases in the pending list that still hold. It has one key, so that it works while the slot migrates.
local statuses = {}
preview(3, expect)
while has_more_arguments() do
  append(statuses, renew(argument(), argument(), number()))
end
renew_all()
return statuses
