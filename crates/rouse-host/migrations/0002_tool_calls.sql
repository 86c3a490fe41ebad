-- What each run asked of its tools. A row is stored before its call is made.
CREATE TABLE host_tool_calls (
    run_id      TEXT NOT NULL REFERENCES host_runs (id) ON DELETE CASCADE,
    position    BIGINT NOT NULL,
    tool        TEXT NOT NULL,   -- a JSON string: SERVER/TOOL, or the unknown name that was asked for
    arguments   TEXT NOT NULL,   -- JSON: an object, or the start of a long one as a string
    writes      BIGINT NOT NULL, -- 1 if it was let through to a tool that is not read-only
    state       TEXT NOT NULL,   -- refused, started, succeeded, failed or cancelled
    error       TEXT,            -- a JSON string
    started_at  BIGINT NOT NULL,
    finished_at BIGINT,
    PRIMARY KEY (run_id, position)
);
