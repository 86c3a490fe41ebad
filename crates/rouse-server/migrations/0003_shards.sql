-- The head's row is left to appends alone, so that no longer transaction can hold them up. Its
-- `size` is now that of all events ever stored.
CREATE TABLE log_floor (
    floor  TEXT NOT NULL,  -- the position of the last event pruned
    pruned BIGINT NOT NULL -- bytes
);
INSERT INTO log_floor SELECT floor, 0 FROM event_log;

-- A subscription's shard is the last digit of its id. One replica at a time delivers a shard.
CREATE TABLE shards (
    digit      TEXT PRIMARY KEY,
    checkpoint TEXT NOT NULL -- the position of each of its subscriptions that is caught up
);
INSERT INTO shards SELECT column1, checkpoint FROM event_log, (VALUES
    ('0'), ('1'), ('2'), ('3'), ('4'), ('5'), ('6'), ('7'),
    ('8'), ('9'), ('a'), ('b'), ('c'), ('d'), ('e'), ('f')) AS digits;

ALTER TABLE event_log DROP COLUMN floor;
ALTER TABLE event_log DROP COLUMN checkpoint;

-- A replica that answers a request for another's shard raises `revision`, and the other notes in
-- `heeded` how far it has followed.
ALTER TABLE subscriptions ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN heeded BIGINT NOT NULL DEFAULT 0;
-- `gap` is the number of its latest untold gap, and this of the latest that such a refresh told.
ALTER TABLE subscriptions ADD COLUMN gap_told BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN unsubscribed BIGINT NOT NULL DEFAULT 0; -- 1 if that removed it
ALTER TABLE subscriptions ADD COLUMN subscriber TEXT NOT NULL DEFAULT '';    -- a digest of who it is

-- postgres: CREATE INDEX subscriptions_unheeded ON subscriptions (id) WHERE revision <> heeded;
-- postgres: CREATE INDEX subscriptions_by_subscriber ON subscriptions (subscriber);
