CREATE TABLE public.stream_runtime_inbox (
    stream text NOT NULL,
    group_name text NOT NULL,
    idempotency_key text NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * (1000)::numeric))::bigint NOT NULL
);
CREATE TABLE public.stream_runtime_outbox (
    id bigint NOT NULL,
    stream text NOT NULL,
    fields bytea NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * (1000)::numeric))::bigint NOT NULL
);
ALTER TABLE public.stream_runtime_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.stream_runtime_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.stream_runtime_relay (
    id integer NOT NULL,
    owner text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.stream_runtime_schema (
    version integer NOT NULL
);
INSERT INTO public.stream_runtime_inbox VALUES ('payments', 'billing', 'short', 1798279723811);
INSERT INTO public.stream_runtime_inbox VALUES ('payments', 'billing', 'sha256:9e45bbaf9e04e6a429e7888437c59d7d9736326a981410831382b015a335f46b', 1798279723819);
INSERT INTO public.stream_runtime_outbox OVERRIDING SYSTEM VALUE VALUES (3, 'payments', '\x24310d0a6e0d0a24320d0a33310d0a24330d0a6b65790d0a24300d0a0d0a24390d0a5f6576656e745f69640d0a24350d0a73686f72740d0a', 1798279723834);
INSERT INTO public.stream_runtime_outbox OVERRIDING SYSTEM VALUE VALUES (4, 'payments', '\x24310d0a6e0d0a24320d0a33320d0a24330d0a6b65790d0a24300d0a0d0a24390d0a5f6576656e745f69640d0a243531360d0a6c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e670d0a', 1798279723834);
INSERT INTO public.stream_runtime_outbox OVERRIDING SYSTEM VALUE VALUES (5, 'payments', '\x24310d0a6e0d0a24320d0a33330d0a24330d0a6b65790d0a24300d0a0d0a24390d0a5f6576656e745f69640d0a24330d0a6e65770d0a', 1798279723835);
INSERT INTO public.stream_runtime_relay VALUES (1, 'old', 1798279723826);
INSERT INTO public.stream_runtime_schema VALUES (1);
SELECT pg_catalog.setval('public.stream_runtime_outbox_id_seq', 5, true);
ALTER TABLE ONLY public.stream_runtime_inbox
    ADD CONSTRAINT stream_runtime_inbox_pkey PRIMARY KEY (stream, group_name, idempotency_key);
ALTER TABLE ONLY public.stream_runtime_outbox
    ADD CONSTRAINT stream_runtime_outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stream_runtime_relay
    ADD CONSTRAINT stream_runtime_relay_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stream_runtime_schema
    ADD CONSTRAINT stream_runtime_schema_pkey PRIMARY KEY (version);
CREATE INDEX stream_runtime_inbox_age ON public.stream_runtime_inbox USING btree (stream, group_name, created_at);
