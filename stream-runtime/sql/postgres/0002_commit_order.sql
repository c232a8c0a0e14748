-- The tables of stream-runtime, version 2. Applying this twice does no harm.
--
-- The relay publishes events in the order of their ids. This gives each event a new id when its transaction commits,
-- while that still holds its row locks. So events of transactions that touch one row are published in commit order.

-- It runs as its owner, so that an application needs no right to update the outbox.
CREATE OR REPLACE FUNCTION stream_runtime_number_event() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    UPDATE stream_runtime_outbox SET id = DEFAULT WHERE id = NEW.id;
    RETURN NULL;
END
$$;

-- A plan that is made while the outbox is empty would scan the whole table for each event.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION stream_runtime_number_event() SET search_path = %I, pg_temp SET enable_seqscan = off',
        current_schema());
END $$;

DROP TRIGGER IF EXISTS stream_runtime_commit_order ON stream_runtime_outbox;
CREATE CONSTRAINT TRIGGER stream_runtime_commit_order AFTER INSERT ON stream_runtime_outbox
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stream_runtime_number_event();

INSERT INTO stream_runtime_schema (version) VALUES (2) ON CONFLICT DO NOTHING;
