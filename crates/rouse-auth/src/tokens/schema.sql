-- Tokens made by `rouse token create`, by an admin token or by a sign-in. Revoking one deletes its row.
CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE, -- SHA-256 of the secret, in hex
    rights     TEXT NOT NULL,        -- JSON
    created_ms BIGINT NOT NULL,
    version    BIGINT NOT NULL       -- the one that added it
);

CREATE INDEX tokens_by_version ON tokens (version);

-- One row, which `create_state` writes.
CREATE TABLE token_state (
    id        INTEGER PRIMARY KEY CHECK (id = 1),
    version   BIGINT NOT NULL, -- raised by each change to `tokens` or `removals`
    withdrawn BIGINT NOT NULL, -- the last version that did more than add a token
    salt      TEXT NOT NULL    -- keeps a principal's id from giving away a weak secret
);

-- Customers whom an admin token has removed. Their credentials from before then are void.
CREATE TABLE removals (
    customer   TEXT PRIMARY KEY, -- JSON: a subject, pins or both
    removed_ms BIGINT NOT NULL
);
