-- Times are milliseconds since 1970. A hash is the SHA-256 of a secret, in hex.

-- Clients that have registered, and the last good copy of each metadata document.
CREATE TABLE issuer_clients (
    id      TEXT PRIMARY KEY,
    client  TEXT NOT NULL, -- JSON
    seen_ms BIGINT NOT NULL
);

-- Sign-ins that wait for the owner, or that were answered lately.
CREATE TABLE issuer_requests (
    id        TEXT PRIMARY KEY,
    request   TEXT NOT NULL, -- JSON
    asked_ms  BIGINT NOT NULL,
    code_hash TEXT UNIQUE
);

-- A grant's rights are a row of `tokens`. Revoking the grant deletes that row.
CREATE TABLE issuer_grants (
    id        TEXT PRIMARY KEY, -- the `hash` in `tokens`
    client_id TEXT NOT NULL,
    resource  TEXT NOT NULL,
    restored  INTEGER NOT NULL DEFAULT 0 -- 1 from the restore of a backup until the next refresh
);

CREATE TABLE issuer_tokens (
    hash       TEXT PRIMARY KEY,
    grant_id   TEXT NOT NULL,
    kind       TEXT NOT NULL,   -- 'access', 'refresh', or 'used' for the last refresh token that was used
    serial     BIGINT NOT NULL, -- rises with each refresh of the grant
    expires_ms BIGINT           -- only for an access token
);

CREATE INDEX issuer_tokens_by_grant ON issuer_tokens (grant_id);
