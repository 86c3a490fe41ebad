-- Times are milliseconds since 1970.

-- The runs that an open session may take. Each waits in `host_runs` until its ordinary start.
CREATE TABLE session_offers (
    run_id      TEXT PRIMARY KEY REFERENCES host_runs (id) ON DELETE CASCADE,
    taken_until BIGINT NOT NULL DEFAULT 0 -- until then, a process is handing it to a session
);

-- The sessions whose hooks have reported to Rouse.
CREATE TABLE session_hooks (
    id      TEXT PRIMARY KEY, -- a digest of the session's id
    waiter  TEXT,             -- the one process that may take events for it
    seen_at BIGINT NOT NULL
);

-- The triggers that each session asked for.
CREATE TABLE session_triggers (
    session_id   TEXT NOT NULL REFERENCES session_hooks (id) ON DELETE CASCADE,
    trigger_name TEXT NOT NULL,
    PRIMARY KEY (session_id, trigger_name)
);
