-- One row for each address that a server has had since its last sign-in, so that a mistyped URL
-- neither gets the tokens nor costs them.
CREATE TABLE oauth_grants (
    server        TEXT NOT NULL,
    -- A hash, as a URL may hold a key.
    address       TEXT NOT NULL,
    -- New whenever the tokens in `sealed` are. Both are empty until the first sign-in.
    version       TEXT NOT NULL DEFAULT '',
    sealed        BLOB,
    signed_in_at  BIGINT,
    -- Until then, one process has the refresh token to itself.
    lease_until   BIGINT NOT NULL DEFAULT 0,
    -- Why the owner has to sign in, and the request that showed it.
    need          TEXT,
    need_reason   TEXT NOT NULL DEFAULT '',
    need_method   TEXT NOT NULL DEFAULT '',
    need_at       BIGINT NOT NULL DEFAULT 0,
    -- The last need that the owner was told of.
    told          TEXT NOT NULL DEFAULT '',
    -- What the server has asked for, for the next sign-in to use.
    challenge     TEXT,
    wanted_scopes TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (server, address)
);

-- The one sign-in to a server that may still be saved.
CREATE TABLE oauth_pending_sign_ins (
    server TEXT PRIMARY KEY,
    id     TEXT NOT NULL
);
