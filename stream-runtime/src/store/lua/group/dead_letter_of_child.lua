-- Writes the dead letter of a fan-out's child, and reports that to its parent. Returns 0 if the entry is no longer
-- ours.
local is_written = write_letter()
take_outputs(is_written)
save_tallies()
return is_written and 1 or 0
