-- Times are milliseconds since the Unix epoch. A position is JSON: {seq, nonce, at}.

CREATE TABLE events (
    seq        INTEGER PRIMARY KEY, -- commit order, with no holes
    nonce      BIGINT NOT NULL,
    stored_at  BIGINT NOT NULL,     -- never goes back
    size       BIGINT NOT NULL,
    dedupe_key BLOB,                -- null if the id was generated
    name       TEXT NOT NULL,
    event_id   TEXT NOT NULL,
    timestamp  TEXT NOT NULL,
    data       TEXT NOT NULL        -- JSON, as text, so that numbers and \u0000 stay as they are
);

CREATE INDEX events_by_name ON events (name, seq);
CREATE INDEX events_by_id ON events (event_id);
CREATE UNIQUE INDEX events_by_dedupe_key ON events (dedupe_key) WHERE dedupe_key IS NOT NULL;

CREATE TABLE event_log (
    id          BIGINT PRIMARY KEY CHECK (id = 1),
    head        TEXT NOT NULL,      -- the position of the last event stored
    floor       TEXT NOT NULL,      -- of the last one pruned
    checkpoint  TEXT NOT NULL,      -- of every subscription that is caught up
    size        BIGINT NOT NULL,
    message_key BLOB NOT NULL       -- derives webhook ids
);

-- What subscribers were told to expect, once for all who were told the same.
CREATE TABLE payload_schemas (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL            -- JSON
);

CREATE TABLE subscriptions (
    id          TEXT PRIMARY KEY,
    incarnation BIGINT NOT NULL,
    principal   TEXT NOT NULL,      -- JSON
    name        TEXT NOT NULL,
    arguments   TEXT NOT NULL,      -- JSON
    payload     TEXT NOT NULL REFERENCES payload_schemas (digest),
    url         TEXT NOT NULL,
    terms       TEXT NOT NULL,      -- JSON: expiry, dialect and secrets
    progress    TEXT,               -- JSON; null while it is caught up
    gap         BIGINT NOT NULL     -- 1 if it has missed events and has not been told
);

CREATE TABLE given_up (
    subscription_id TEXT NOT NULL REFERENCES subscriptions (id) ON DELETE CASCADE,
    seq             BIGINT NOT NULL,
    reason          TEXT NOT NULL,
    replay          BIGINT NOT NULL, -- 1 if the owner wants it sent again
    PRIMARY KEY (subscription_id, seq)
);

CREATE INDEX given_up_by_seq ON given_up (seq);
CREATE INDEX given_up_to_replay ON given_up (seq) WHERE replay = 1;
