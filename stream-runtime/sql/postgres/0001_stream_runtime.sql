-- The tables of stream-runtime, version 1. Applying this twice does no harm. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS stream_runtime_inbox (
    stream TEXT NOT NULL,
    group_name TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    created_at BIGINT NOT NULL DEFAULT (CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)),
    PRIMARY KEY (stream, group_name, idempotency_key)
);

CREATE INDEX IF NOT EXISTS stream_runtime_inbox_age ON stream_runtime_inbox (stream, group_name, created_at);

CREATE TABLE IF NOT EXISTS stream_runtime_outbox (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream TEXT NOT NULL,
    fields BYTEA NOT NULL,
    created_at BIGINT NOT NULL DEFAULT (CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT))
);

CREATE TABLE IF NOT EXISTS stream_runtime_relay (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS stream_runtime_schema (version INTEGER PRIMARY KEY);

INSERT INTO stream_runtime_schema (version) VALUES (1) ON CONFLICT DO NOTHING;
