-- Each key that `rouse key rotate` has replaced, encrypted with the one that replaces it. No key is
-- ever encrypted with an earlier one, so a key that has leaked does not reveal the next.
CREATE TABLE earlier_keys (
    id         TEXT NOT NULL,
    successor  TEXT NOT NULL,
    sealed     TEXT NOT NULL,   -- in hex
    is_retired BIGINT NOT NULL, -- until then it still encrypts, for the replicas that have no other
    PRIMARY KEY (id, successor)
);

-- The key that each `rouse up` has.
CREATE TABLE key_holders (
    node   TEXT PRIMARY KEY,
    key_id TEXT -- NULL while it has none
);
