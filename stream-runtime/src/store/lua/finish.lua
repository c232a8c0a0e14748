-- Acknowledges entries that have records to remove. A success counts whoever holds the lease.
finish(remaining())
