-- Times are milliseconds since 1970.

-- What agents have asked for. Only `state`, `reason` and `decided_by` change, and only once.
CREATE TABLE approval_requests (
    id           TEXT PRIMARY KEY,
    position     BIGINT NOT NULL UNIQUE,
    trigger_name TEXT NOT NULL,
    proposal     TEXT NOT NULL, -- JSON
    asked_at     BIGINT NOT NULL,
    lapses_at    BIGINT NOT NULL,
    state        TEXT NOT NULL, -- pending, approved, denied, lapsed, withdrawn or failed
    reason       TEXT,          -- a JSON string
    decided_by   TEXT           -- a JSON string
);

-- The name of a trigger that a token asks for is made from the token's hash, which shows whose it
-- is. These are the triggers whose names were made without it.
CREATE TABLE agent_trigger_owners (
    trigger_name TEXT PRIMARY KEY,
    token_hash   TEXT NOT NULL
);
