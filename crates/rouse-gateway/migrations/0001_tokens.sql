-- Tokens made by `rouse token create`. Revoking one deletes its row.
CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE, -- SHA-256 of the secret, in hex
    rights     TEXT NOT NULL,        -- JSON
    created_ms BIGINT NOT NULL
);

-- One row, written when the tables are first opened.
CREATE TABLE token_state (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    version BIGINT NOT NULL, -- raised by each change to `tokens`
    salt    TEXT NOT NULL    -- keeps a principal's id from giving away a weak secret
);
