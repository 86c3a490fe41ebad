-- What Rouse proves its own identity with. Every replica needs these, and replicas need not share
-- an encryption key, so they are in the clear. A backup holds them encrypted.
CREATE TABLE server_keys (
    kind   TEXT NOT NULL,
    name   TEXT NOT NULL,
    secret TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
