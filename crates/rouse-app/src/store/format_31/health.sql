CREATE TABLE undone_access (kind TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (kind, id));
INSERT INTO migrations VALUES ('undone_access', 31);

-- A replica of format 20 that was cut off during the upgrade then fails its /readyz.
ALTER TABLE readiness RENAME COLUMN probes TO writes;
