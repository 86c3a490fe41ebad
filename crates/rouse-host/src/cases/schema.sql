-- Times are milliseconds since 1970. `host_runs` and `host_events` name their case in `case_id`.

CREATE TABLE host_cases (
    id           TEXT PRIMARY KEY,
    trigger_name TEXT NOT NULL,
    case_key     TEXT NOT NULL,   -- the value of `case` as JSON or its digest, or else a run's id
    is_temporary BIGINT NOT NULL, -- 1 if it closes as soon as nothing waits
    opened_at    BIGINT NOT NULL,
    active_at    BIGINT NOT NULL,
    closed_at    BIGINT,
    reason       TEXT,            -- a JSON string: why it was closed
    folder_stamp TEXT,            -- also in its folder, to tell that from an outdated copy
    conversation TEXT,            -- JSON: what the agent resumes
    subject      TEXT NOT NULL    -- JSON: the latest event that its trigger's subscription brought
);
CREATE UNIQUE INDEX host_cases_open ON host_cases (trigger_name, case_key) WHERE closed_at IS NULL;
CREATE INDEX host_cases_by_activity ON host_cases (active_at);
CREATE INDEX host_cases_idle ON host_cases (active_at) WHERE closed_at IS NULL;
CREATE INDEX host_cases_closed ON host_cases (closed_at) WHERE closed_at IS NOT NULL;
CREATE INDEX host_cases_to_free ON host_cases (closed_at)
    WHERE closed_at IS NOT NULL AND folder_stamp IS NOT NULL;

-- The calls to tools in a trigger's `ask`.
CREATE TABLE host_call_requests (
    id            TEXT PRIMARY KEY,
    trigger_name  TEXT NOT NULL,
    agreement_id  TEXT NOT NULL,
    case_id       TEXT NOT NULL,
    run_id        TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    call_position BIGINT NOT NULL, -- with `run_id`, its row in `host_tool_calls`
    asker         TEXT NOT NULL,   -- the run that last asked for it
    attempt       BIGINT NOT NULL, -- of that run
    digest        TEXT NOT NULL,   -- of the call
    asked_at      BIGINT NOT NULL,
    lapses_at     BIGINT NOT NULL,
    state         TEXT NOT NULL,   -- pending, approved, denied, lapsed or withdrawn
    stage         TEXT NOT NULL,   -- open, calling, settled or told
    reason        TEXT,            -- a JSON string
    decided_by    TEXT,            -- a JSON string
    exact_call    TEXT NOT NULL,   -- JSON: the server, the tool and the whole arguments
    outcome       TEXT             -- JSON: what came of making it
);
CREATE INDEX host_call_requests_untold ON host_call_requests (trigger_name) WHERE stage <> 'told';
CREATE INDEX host_call_requests_latest ON host_call_requests (asked_at);
CREATE INDEX host_call_requests_by_case ON host_call_requests (case_id);
CREATE INDEX host_call_requests_by_run ON host_call_requests (run_id);
