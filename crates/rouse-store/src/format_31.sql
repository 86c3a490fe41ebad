DROP TABLE replicas;
CREATE TABLE replicas (
    id TEXT PRIMARY KEY, node TEXT NOT NULL, configuration TEXT NOT NULL, expires_at BIGINT NOT NULL,
    format BIGINT NOT NULL
);
CREATE TABLE replica_commits (node TEXT PRIMARY KEY, commits BIGINT NOT NULL);
