-- Acknowledges entries that have records to remove. A success counts whoever holds the lease.
while more() do finish(argument()) end
