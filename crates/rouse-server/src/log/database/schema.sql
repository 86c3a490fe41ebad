-- Times are milliseconds since the Unix epoch. A position is JSON: {seq, nonce, at}.

-- An erased event keeps its row, with an empty name and id, so that positions stay valid.
CREATE TABLE events (
    seq        INTEGER PRIMARY KEY, -- commit order, with no holes
    nonce      BIGINT NOT NULL,
    stored_at  BIGINT NOT NULL,     -- never goes back
    size       BIGINT NOT NULL,
    dedupe_key BLOB,                -- null if the id was generated
    name       TEXT NOT NULL,
    event_id   TEXT NOT NULL,
    timestamp  TEXT NOT NULL,
    data       TEXT NOT NULL,       -- JSON as text so that numbers and \u0000 stay as they are
    sender     BIGINT NOT NULL DEFAULT 0 -- a hash of its tenant, token or source; 0 if unknown
);
CREATE INDEX events_by_name ON events (name, seq);
-- Events with the same key have the same id, so this index also finds duplicates. One on the key
-- alone, which is a hash, would make every event rewrite another page.
CREATE UNIQUE INDEX events_by_id ON events (event_id, dedupe_key);

-- One row. Only appends write it, so that no longer transaction can hold them up.
CREATE TABLE event_log (
    id          BIGINT PRIMARY KEY CHECK (id = 1),
    head        TEXT NOT NULL,   -- the position of the last event stored
    size        BIGINT NOT NULL, -- the bytes of all events ever stored
    message_key BLOB NOT NULL    -- derives webhook ids
);

-- One row.
CREATE TABLE log_floor (
    floor    TEXT NOT NULL,             -- the position of the last event pruned
    pruned   BIGINT NOT NULL,           -- the bytes of all events ever pruned
    tallied  BIGINT NOT NULL DEFAULT 0, -- the last event that `log_senders` counts
    erasures BIGINT NOT NULL DEFAULT 0  -- rises when events are erased, which servers may have in memory
);

-- Each sender's share of the log, in bytes. An append does not write it.
CREATE TABLE log_senders (
    sender BIGINT PRIMARY KEY,
    size   BIGINT NOT NULL
);

-- A subscription's shard is the last digit of its id. One replica at a time delivers a shard.
CREATE TABLE shards (
    digit      TEXT PRIMARY KEY,
    checkpoint TEXT NOT NULL -- the position of each of its subscriptions that is caught up
);

-- The payload schemas that subscribers were promised, each stored once.
CREATE TABLE payload_schemas (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL            -- JSON
);

-- A replica that answers a request for another's shard raises `revision`, and the other notes in
-- `applied_revision` how far it has caught up. A subscription that has ended keeps its row
-- for a while, with `removed` = 1, for the owner to read.
CREATE TABLE subscriptions (
    id               TEXT PRIMARY KEY,
    incarnation      BIGINT NOT NULL,
    principal        TEXT NOT NULL,             -- JSON
    name             TEXT NOT NULL,
    arguments        TEXT NOT NULL,             -- JSON
    payload          TEXT NOT NULL REFERENCES payload_schemas (digest),
    url              TEXT NOT NULL,
    terms            TEXT NOT NULL,             -- JSON: expiry, dialect and secrets
    progress         TEXT,                      -- JSON; null while it is caught up
    gap              BIGINT NOT NULL,           -- the number of its latest unreported gap
    started_after    BIGINT NOT NULL DEFAULT 0, -- an event's number
    removed          BIGINT NOT NULL DEFAULT 0, -- 1 if the owner ends it
    revision         BIGINT NOT NULL DEFAULT 0,
    applied_revision BIGINT NOT NULL DEFAULT 0,
    gap_told         BIGINT NOT NULL DEFAULT 0, -- the latest gap that another replica reported
    unsubscribed     BIGINT NOT NULL DEFAULT 0, -- 1 if its client removed it
    subscriber       TEXT NOT NULL DEFAULT '',  -- a digest of the subscriber's identity
    refusing_since   BIGINT,                    -- set from a 410 until its callback takes an event
    ended_at         BIGINT,
    end_cause        TEXT,
    end_reason       TEXT,                      -- lapsed, failing, changed, revoked, removed or unsubscribed
    undelivered      BIGINT NOT NULL DEFAULT 0, -- at least this many events were left undelivered
    weight           BIGINT NOT NULL DEFAULT 1  -- how much it counts toward its subscriber's limit
);
CREATE INDEX subscriptions_by_name ON subscriptions (name, id);
CREATE INDEX subscriptions_behind ON subscriptions (id) WHERE progress IS NOT NULL;
CREATE INDEX subscriptions_removed ON subscriptions (id) WHERE removed = 1;
CREATE INDEX subscriptions_refusing ON subscriptions (id) WHERE refusing_since IS NOT NULL;
CREATE INDEX subscriptions_ended ON subscriptions (ended_at) WHERE ended_at IS NOT NULL;

-- Events that a subscription's callback never took.
CREATE TABLE given_up (
    subscription_id TEXT NOT NULL REFERENCES subscriptions (id) ON DELETE CASCADE,
    seq             BIGINT NOT NULL,
    reason          TEXT NOT NULL,
    replay          BIGINT NOT NULL, -- 1 if the owner wants it sent again
    PRIMARY KEY (subscription_id, seq)
);
CREATE INDEX given_up_by_seq ON given_up (seq);
CREATE INDEX given_up_to_replay ON given_up (seq) WHERE replay = 1;

-- Parts of the log that the owner wants sent again, until the subscription's progress has them.
CREATE TABLE replays (
    id              BIGINT PRIMARY KEY,
    subscription_id TEXT NOT NULL REFERENCES subscriptions (id) ON DELETE CASCADE,
    after_seq       BIGINT NOT NULL,
    last_seq        BIGINT NOT NULL
);

-- The latest failed webhook attempts, for the owner to read. Delivery does not depend on them.
CREATE TABLE failed_attempts (
    number          INTEGER PRIMARY KEY,
    subscription_id TEXT NOT NULL,
    seq             BIGINT NOT NULL,
    failed_at       BIGINT NOT NULL,
    reason          TEXT NOT NULL
);
CREATE INDEX failed_attempts_by_subscription ON failed_attempts (subscription_id, seq);
