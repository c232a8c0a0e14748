-- Finds out which idempotency keys have succeeded within the window. It gives nil for the others.
return have_succeeded(remaining())
