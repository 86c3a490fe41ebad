-- The repository in a case's folder, and the pull request that was made from it.
CREATE TABLE host_checkouts (
    case_id     TEXT PRIMARY KEY REFERENCES host_cases (id) ON DELETE CASCADE,
    is_followed BIGINT NOT NULL DEFAULT 0, -- 1 while it has an open pull request
    deliveries  BIGINT NOT NULL DEFAULT 0, -- rises with each, so that the pull request is read again
    checkout    TEXT NOT NULL              -- JSON: a `Checkout`
);
CREATE INDEX host_checkouts_followed ON host_checkouts (case_id) WHERE is_followed = 1;

-- The commits that a run made. They are kept here, so that any replica can push them.
CREATE TABLE host_changes (
    run_id  TEXT PRIMARY KEY REFERENCES host_runs (id) ON DELETE CASCADE,
    case_id TEXT NOT NULL,
    changes TEXT NOT NULL -- JSON: a `Changes`; the row goes when they have been pushed
);
CREATE INDEX host_changes_by_case ON host_changes (case_id);
