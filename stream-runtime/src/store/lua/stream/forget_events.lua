-- Forgets a page of the event ids whose windows have ended.
return forget_ended(2000) and 1 or 0
