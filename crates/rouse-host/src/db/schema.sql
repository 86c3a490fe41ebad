-- Times are milliseconds since 1970. Text from outside is stored only inside JSON, or as a digest.

-- One row.
CREATE TABLE host_clock (
    latest  BIGINT NOT NULL, -- the latest time that was stored anywhere below
    aged_to BIGINT           -- the time that pruning goes by; it follows the clock, but never jumps
);
INSERT INTO host_clock (latest) VALUES (0);

-- What the owner approved. A row never changes: new terms are a new row.
CREATE TABLE host_agreements (
    id           TEXT PRIMARY KEY,
    trigger_name TEXT NOT NULL,
    terms        TEXT NOT NULL, -- JSON
    created_at   BIGINT NOT NULL
);
CREATE INDEX host_agreements_chained ON host_agreements (trigger_name, id)
    WHERE terms LIKE '%"rouse.run.finished"%';

-- A trigger's state, which outlasts any one agreement.
CREATE TABLE host_triggers (
    name         TEXT PRIMARY KEY,
    agreement_id TEXT NOT NULL REFERENCES host_agreements (id),
    origin       TEXT NOT NULL,              -- configuration, command or request
    state        TEXT NOT NULL DEFAULT 'on', -- on, paused or ended
    reason       TEXT,                       -- a JSON string: why it is not on
    since        BIGINT NOT NULL,            -- when it came into that state
    removed      BIGINT NOT NULL DEFAULT 0,
    revision     BIGINT NOT NULL DEFAULT 0,  -- rises with each change to the columns above
    mode         TEXT,                       -- how its events last travelled
    fault        TEXT,                       -- a JSON string: why no events come for now
    fault_told   BIGINT NOT NULL DEFAULT 0,
    caught_up_at BIGINT,
    gap_told_at  BIGINT,
    accepted     BIGINT NOT NULL DEFAULT 0,
    finished     BIGINT NOT NULL DEFAULT 0,
    key_clock    BIGINT NOT NULL DEFAULT 0, -- milliseconds spent caught up
    last_gap_at  BIGINT,
    closed_to    BIGINT NOT NULL DEFAULT 0, -- the owner has closed each batch that begins at or before this position
    due_at       BIGINT                     -- when its gate next opens, if something waits for a time
);

-- A trigger's cursor in each history that it has followed.
CREATE TABLE host_subscriptions (
    trigger_name TEXT NOT NULL REFERENCES host_triggers (name),
    history      TEXT NOT NULL,
    cursor       TEXT, -- a JSON string
    secret       TEXT NOT NULL,
    PRIMARY KEY (trigger_name, history)
);

-- Webhook subscriptions that servers may hold for a trigger. A row comes before the request that
-- makes one, and goes after the request that ends it. With the last two columns, a replica that does
-- not serve the trigger can tell its deliveries from those of an earlier subscription.
CREATE TABLE host_remote_subscriptions (
    trigger_name    TEXT NOT NULL REFERENCES host_triggers (name),
    selection       TEXT NOT NULL, -- canonical JSON: the server, event, arguments and callback
    release_at      BIGINT,        -- when to unsubscribe; null while it is in use
    subscription_id TEXT,          -- the server's id for it
    agreement_id    TEXT,          -- the agreement that asked for it
    PRIMARY KEY (trigger_name, selection)
);

-- The events that a trigger has seen, so that it knows a repeat.
CREATE TABLE host_keys (
    trigger_name TEXT NOT NULL,
    event_key    TEXT NOT NULL,   -- a digest of the server, the event type and the eventId
    seen_at      BIGINT NOT NULL, -- on the trigger's key_clock
    PRIMARY KEY (trigger_name, event_key)
);
CREATE INDEX host_keys_by_age ON host_keys (trigger_name, seen_at);

-- What the gate let through: one event, or a batch.
CREATE TABLE host_runs (
    id           TEXT PRIMARY KEY,
    trigger_name TEXT NOT NULL,
    position     BIGINT NOT NULL, -- of its latest event
    events       BIGINT NOT NULL, -- how many it has
    batch_key    TEXT,            -- JSON, or its digest; null if the trigger makes no batches
    state        TEXT NOT NULL,   -- waiting, running, held, succeeded, failed or cancelled
    reason       TEXT,            -- a JSON string
    not_before   BIGINT,          -- its next attempt; null if the owner asked for that
    failures     BIGINT NOT NULL DEFAULT 0,
    crashes      BIGINT NOT NULL DEFAULT 0,
    agreement_id TEXT NOT NULL,   -- this and the next two are of the latest attempt
    acts_unseen  BIGINT NOT NULL DEFAULT 0, -- whether the agent has write or shell tools of its own
    prompt       TEXT,            -- a JSON string
    started_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    result       TEXT,            -- JSON
    case_id      TEXT,
    from_record  BIGINT NOT NULL DEFAULT 0 -- 1 if the case's conversation was gone
);
CREATE INDEX host_runs_by_case ON host_runs (case_id, started_at) WHERE case_id IS NOT NULL;
CREATE INDEX host_runs_by_state ON host_runs (trigger_name, state, started_at, position);
CREATE INDEX host_runs_by_start ON host_runs (trigger_name, started_at);
CREATE INDEX host_runs_by_finish ON host_runs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX host_runs_by_trigger_finish ON host_runs (trigger_name, finished_at, position)
    WHERE finished_at IS NOT NULL;
-- The console asks for the latest runs of all triggers every few seconds.
CREATE INDEX host_runs_latest ON host_runs (started_at, position);
CREATE INDEX host_runs_latest_by_state ON host_runs (state, started_at, position);

-- The runs that finished, and what the attempts that ended cost, in each period of 150 seconds.
CREATE TABLE host_run_totals (
    begins_at    BIGINT NOT NULL,
    trigger_name TEXT NOT NULL,
    case_id      TEXT NOT NULL,   -- empty, except in the rows that hold a case's costs
    succeeded    BIGINT NOT NULL,
    failed       BIGINT NOT NULL,
    cost         BIGINT NOT NULL, -- millionths of a US dollar
    longest_wait BIGINT NOT NULL, -- from the arrival of a run's latest event to the run's start
    PRIMARY KEY (begins_at, trigger_name, case_id)
);
CREATE INDEX host_run_totals_paid ON host_run_totals (trigger_name, begins_at) WHERE cost > 0;

CREATE TABLE host_attempts (
    run_id       TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    number       BIGINT NOT NULL,
    trigger_name TEXT NOT NULL,
    started_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    outcome      TEXT,   -- answered, failed, unavailable, interrupted or cancelled
    error        TEXT,   -- a JSON string
    cost         BIGINT, -- millionths of a US dollar
    refused_hosts TEXT NOT NULL DEFAULT '[]', -- a JSON list
    PRIMARY KEY (run_id, number)
);
CREATE INDEX host_attempts_open ON host_attempts (trigger_name) WHERE finished_at IS NULL;
CREATE INDEX host_attempts_paid ON host_attempts (trigger_name, finished_at) WHERE cost > 0;

-- What each run asked of its tools. A row is stored before its call is made.
CREATE TABLE host_tool_calls (
    run_id      TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    position    BIGINT NOT NULL,
    tool        TEXT NOT NULL,   -- a JSON string: SERVER/TOOL, or the unknown name that was asked for
    arguments   TEXT NOT NULL,   -- JSON: an object, or the start of a long one as a string
    writes      BIGINT NOT NULL, -- 1 if it was let through to a tool that is not read-only
    state       TEXT NOT NULL,   -- refused, waiting, started, succeeded, failed or cancelled
    error       TEXT,            -- a JSON string
    started_at  BIGINT NOT NULL,
    finished_at BIGINT,
    PRIMARY KEY (run_id, position)
);

-- What each run put out, so that it wakes nothing when it comes back as an event.
CREATE TABLE host_fingerprints (
    run_id      TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    fingerprint TEXT NOT NULL, -- a digest of one text and the event type
    made_at     BIGINT NOT NULL,
    PRIMARY KEY (run_id, fingerprint)
);
CREATE INDEX host_fingerprints_by_value ON host_fingerprints (fingerprint, made_at);

-- One row for each event that a trigger accepted. Those that wait are its inbox.
CREATE TABLE host_events (
    trigger_name    TEXT NOT NULL,
    position        BIGINT NOT NULL,
    event_id        TEXT NOT NULL, -- a JSON string
    event_id_digest TEXT NOT NULL, -- empty if the event was erased
    accepted_at     BIGINT NOT NULL,
    repeats         BIGINT NOT NULL DEFAULT 0,
    fate            TEXT NOT NULL, -- waiting, run, superseded, filtered, undecided or cancelled
    reason          TEXT,          -- a JSON string; null while it waits
    agreement_id    TEXT,          -- under which it was settled
    settled_at      BIGINT,
    run_id          TEXT REFERENCES host_runs (id) ON DELETE CASCADE,
    event           TEXT NOT NULL, -- JSON
    case_id         TEXT,          -- set if it was sent to a case, and came by no subscription
    is_manual       BIGINT NOT NULL DEFAULT 0, -- 1 if the owner asked for a run on it
    PRIMARY KEY (trigger_name, position)
);
CREATE INDEX host_events_by_case ON host_events (case_id, fate) WHERE case_id IS NOT NULL;
CREATE INDEX host_events_by_fate ON host_events (trigger_name, fate, position);
CREATE INDEX host_events_by_id ON host_events (event_id_digest);
CREATE INDEX host_events_by_run ON host_events (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX host_events_without_run ON host_events (fate, settled_at)
    WHERE run_id IS NULL AND settled_at IS NOT NULL;

-- Lasting problems with a trigger's runs, of which the owner has been told.
CREATE TABLE host_alerts (
    trigger_name TEXT NOT NULL,
    topic        TEXT NOT NULL,
    subject      TEXT NOT NULL, -- what is at fault; the owner is told once for each
    text         TEXT NOT NULL, -- a JSON string
    since        BIGINT NOT NULL,
    active       BIGINT NOT NULL,
    PRIMARY KEY (trigger_name, topic)
);

-- At most one row: why the configuration's file differs from what `rouse up` has in effect.
CREATE TABLE host_unapplied_edit (
    text TEXT NOT NULL -- a JSON string
);

-- Results and notices that a destination has yet to take.
CREATE TABLE host_deliveries (
    id           TEXT PRIMARY KEY,
    destination  TEXT NOT NULL,
    position     BIGINT NOT NULL,
    trigger_name TEXT,
    run_id       TEXT,                      -- null for a notice
    created_at   BIGINT NOT NULL,
    refused_at   BIGINT,                    -- if set, it waits for the owner and not in the queue
    attempts     BIGINT NOT NULL DEFAULT 0,
    sent         BIGINT NOT NULL DEFAULT 0, -- bytes that have arrived, of a text that goes in parts
    error        TEXT,                      -- a JSON string
    parcel       TEXT NOT NULL,             -- JSON: an `OutboxMessage`
    calling      BIGINT NOT NULL DEFAULT 0, -- set from before a tool or command is called until the outcome is stored
    retry_at     BIGINT,                    -- on the one that failed last: when its queue is tried again
    UNIQUE (destination, position)
);
CREATE INDEX host_deliveries_waiting ON host_deliveries (destination, position) WHERE refused_at IS NULL;
CREATE INDEX host_deliveries_by_run ON host_deliveries (run_id);

-- How each delivery of a run's result left `host_deliveries`. One that left under format 20 has no
-- row, and its outcome is unknown.
CREATE TABLE host_delivery_outcomes (
    run_id      TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    id          TEXT NOT NULL,
    destination TEXT NOT NULL,
    created_at  BIGINT NOT NULL, -- when the result was made; a run that is retried makes another
    state       TEXT NOT NULL,   -- delivered, skipped, dropped or expired
    settled_at  BIGINT NOT NULL,
    sent        BIGINT NOT NULL, -- bytes that had arrived, of a text that goes in parts
    error       TEXT,            -- a JSON string: why its last attempt failed
    PRIMARY KEY (run_id, id)
);
CREATE INDEX host_delivery_outcomes_lost ON host_delivery_outcomes (state, run_id)
    WHERE state IN ('dropped', 'expired');
