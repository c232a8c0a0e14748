-- Writes a dead letter. Returns 0 if the entry is no longer ours.
return write_letter() and 1 or 0
