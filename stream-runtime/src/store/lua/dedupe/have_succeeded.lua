-- Finds out which idempotency keys have succeeded within the window.
return (select(2, read_records(number())))
