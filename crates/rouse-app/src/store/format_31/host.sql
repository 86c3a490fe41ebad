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
CREATE INDEX host_delivery_outcomes_lost ON host_delivery_outcomes (state, run_id)
    WHERE state IN ('dropped', 'expired');
CREATE TABLE host_fingerprints (
    run_id TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    fingerprint TEXT NOT NULL, made_at BIGINT NOT NULL,
    PRIMARY KEY (run_id, fingerprint)
);
CREATE INDEX host_fingerprints_by_value ON host_fingerprints (fingerprint, made_at);
CREATE TABLE host_unapplied_edit (text TEXT NOT NULL);

CREATE INDEX host_agreements_chained ON host_agreements (trigger_name, id)
    WHERE terms LIKE '%"rouse.run.finished"%';
DROP INDEX host_runs_by_state;
CREATE INDEX host_runs_by_state ON host_runs (trigger_name, state, started_at, position);
CREATE INDEX host_runs_latest_by_state ON host_runs (state, started_at, position);
CREATE TABLE host_run_totals (
    begins_at BIGINT NOT NULL, trigger_name TEXT NOT NULL, case_id TEXT NOT NULL,
    succeeded BIGINT NOT NULL, failed BIGINT NOT NULL, cost BIGINT NOT NULL,
    longest_wait BIGINT NOT NULL,
    PRIMARY KEY (begins_at, trigger_name, case_id)
);
CREATE INDEX host_run_totals_paid ON host_run_totals (trigger_name, begins_at) WHERE cost > 0;
INSERT INTO host_run_totals
SELECT finished_at - finished_at % 150000, trigger_name, '', SUM(succeeded), SUM(failed), SUM(cost), MAX(waited)
FROM (
    SELECT finished_at, trigger_name, CASE WHEN state = 'succeeded' THEN 1 ELSE 0 END AS succeeded,
           CASE WHEN state = 'failed' THEN 1 ELSE 0 END AS failed, 0 AS cost,
           started_at - accepted_at AS waited
    FROM host_runs JOIN host_events USING (trigger_name, position) WHERE state IN ('succeeded', 'failed')
    UNION ALL
    SELECT finished_at, trigger_name, 0, 0, CASE WHEN cost < 1000000000000 THEN cost ELSE 1000000000000 END, 0
    FROM host_attempts WHERE cost > 0
) past WHERE finished_at IS NOT NULL GROUP BY 1, 2;

CREATE TABLE host_gathered_notices (position BIGINT PRIMARY KEY, reason TEXT NOT NULL, sentence TEXT NOT NULL);
INSERT INTO migrations VALUES ('notices', 31);
