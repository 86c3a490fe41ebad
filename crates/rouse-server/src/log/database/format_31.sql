ALTER TABLE events ADD COLUMN sender BIGINT NOT NULL DEFAULT 0;
DROP INDEX events_by_dedupe_key;
DROP INDEX events_by_id;
CREATE UNIQUE INDEX events_by_id ON events (event_id, dedupe_key);
CREATE TABLE log_senders (sender BIGINT PRIMARY KEY, size BIGINT NOT NULL);
ALTER TABLE log_floor ADD COLUMN tallied BIGINT NOT NULL DEFAULT 0;
ALTER TABLE log_floor ADD COLUMN erasures BIGINT NOT NULL DEFAULT 0;

ALTER TABLE subscriptions RENAME COLUMN heeded TO applied_revision;
ALTER TABLE subscriptions ADD COLUMN refusing_since BIGINT;
ALTER TABLE subscriptions ADD COLUMN ended_at BIGINT;
ALTER TABLE subscriptions ADD COLUMN end_cause TEXT;
ALTER TABLE subscriptions ADD COLUMN end_reason TEXT;
ALTER TABLE subscriptions ADD COLUMN undelivered BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN weight BIGINT NOT NULL DEFAULT 1;
CREATE INDEX subscriptions_refusing ON subscriptions (id) WHERE refusing_since IS NOT NULL;
CREATE INDEX subscriptions_ended ON subscriptions (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE replays (
    id              BIGINT PRIMARY KEY,
    subscription_id TEXT NOT NULL REFERENCES subscriptions (id) ON DELETE CASCADE,
    after_seq       BIGINT NOT NULL,
    last_seq        BIGINT NOT NULL
);
