-- `host_notices` and `host_deliveries.parcel` keep their names. A replica of format 20 that is still
-- running writes them with a run's result, and would lose that result if the write failed.
ALTER TABLE host_grants RENAME TO host_remote_subscriptions;
ALTER TABLE host_deliveries ADD COLUMN calling BIGINT NOT NULL DEFAULT 0;
ALTER TABLE host_runs ADD COLUMN case_id TEXT;
ALTER TABLE host_runs ADD COLUMN from_record BIGINT NOT NULL DEFAULT 0;
ALTER TABLE host_events ADD COLUMN case_id TEXT;
ALTER TABLE host_events ADD COLUMN is_manual BIGINT NOT NULL DEFAULT 0;
ALTER TABLE host_triggers ADD COLUMN closed_to BIGINT NOT NULL DEFAULT 0;
ALTER TABLE host_triggers ADD COLUMN due_at BIGINT;
ALTER TABLE host_deliveries ADD COLUMN retry_at BIGINT;
CREATE INDEX host_runs_by_case ON host_runs (case_id, started_at) WHERE case_id IS NOT NULL;
CREATE INDEX host_events_by_case ON host_events (case_id, fate) WHERE case_id IS NOT NULL;
ALTER TABLE host_attempts ADD COLUMN refused_hosts TEXT NOT NULL DEFAULT '[]';

CREATE TABLE host_delivery_outcomes (
    run_id TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    id TEXT NOT NULL, destination TEXT NOT NULL, created_at BIGINT NOT NULL, state TEXT NOT NULL,
    settled_at BIGINT NOT NULL, sent BIGINT NOT NULL, error TEXT,
    PRIMARY KEY (run_id, id)
);
CREATE TABLE host_fingerprints (
    run_id TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    fingerprint TEXT NOT NULL, made_at BIGINT NOT NULL,
    PRIMARY KEY (run_id, fingerprint)
);
CREATE INDEX host_fingerprints_by_value ON host_fingerprints (fingerprint, made_at);
CREATE TABLE host_unapplied_edit (text TEXT NOT NULL);

CREATE TABLE host_gathered_notices (position BIGINT PRIMARY KEY, reason TEXT NOT NULL, sentence TEXT NOT NULL);
INSERT INTO migrations VALUES ('notices', 31);
