-- One row, rewritten by /readyz to learn whether a commit reaches the disk.
CREATE TABLE readiness (probes BIGINT NOT NULL);
INSERT INTO readiness (probes) VALUES (0);
