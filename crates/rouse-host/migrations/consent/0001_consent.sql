-- Times are milliseconds since 1970.

-- Made by `rouse token create --agent`. Revoking one deletes its row.
CREATE TABLE agent_tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE, -- SHA-256 of the secret, in hex
    created_at BIGINT NOT NULL
);

-- What agents have asked for. Only `state` and `reason` ever change, and only once.
CREATE TABLE consent_requests (
    id           TEXT PRIMARY KEY,
    position     BIGINT NOT NULL UNIQUE,
    trigger_name TEXT NOT NULL,
    proposal     TEXT NOT NULL, -- JSON
    asked_at     BIGINT NOT NULL,
    lapses_at    BIGINT NOT NULL,
    state        TEXT NOT NULL, -- pending, approved, denied, lapsed, withdrawn or failed
    reason       TEXT           -- a JSON string
);
