-- The files that `rouse backup` wrote, so that an erasure can name them.
CREATE TABLE backups (
    path    TEXT PRIMARY KEY,
    made_at BIGINT NOT NULL -- milliseconds since 1970
);
