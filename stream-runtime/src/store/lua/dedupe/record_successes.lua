-- Records that these idempotency keys have succeeded.
record_successes(remaining())
