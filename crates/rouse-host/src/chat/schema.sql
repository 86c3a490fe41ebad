-- Times are milliseconds since 1970. `bot` is a digest of the account that Rouse reads with.

CREATE TABLE chat_bots (
    bot      TEXT PRIMARY KEY,
    first_at BIGINT NOT NULL, -- nothing from before this is fetched
    read_at  BIGINT NOT NULL, -- all that was sent before this has been stored
    fault    TEXT,            -- a JSON string: why reading last failed
    fault_at BIGINT,
    told_at  BIGINT           -- when the owner last had a notice of a fault
);

-- The messages and presses that were meant for Rouse. A row also keeps a repeat out.
CREATE TABLE chat_inbox (
    id          TEXT PRIMARY KEY, -- also that of the event, reply or answer that it causes
    position    BIGINT NOT NULL UNIQUE,
    bot         TEXT NOT NULL,
    destination TEXT NOT NULL,
    sender      TEXT NOT NULL,    -- a JSON string
    is_owner    BIGINT NOT NULL,
    chat        TEXT NOT NULL,
    thread      TEXT NOT NULL,
    message     TEXT NOT NULL,
    incoming    TEXT,             -- JSON, until it has been dealt with
    outcome     TEXT,             -- a JSON string
    received_at BIGINT NOT NULL
);
CREATE INDEX chat_inbox_waiting ON chat_inbox (bot, position) WHERE incoming IS NOT NULL;

-- The messages of Rouse and its owners, and the thread that each is in.
CREATE TABLE chat_posts (
    bot        TEXT NOT NULL,
    chat       TEXT NOT NULL,
    message    TEXT NOT NULL,
    thread     TEXT NOT NULL,
    home       TEXT NOT NULL, -- its destination, and for Rouse's own a digest of the configured chat
    run_id     TEXT,
    case_id    TEXT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (bot, chat, message)
);
CREATE INDEX chat_posts_by_thread ON chat_posts (bot, chat, thread);
CREATE INDEX chat_posts_by_run ON chat_posts (run_id);
CREATE INDEX chat_posts_by_case ON chat_posts (case_id);

-- Each request for approval that a destination was given.
CREATE TABLE chat_requests (
    delivery_id TEXT PRIMARY KEY,
    bot         TEXT NOT NULL,
    destination TEXT NOT NULL,
    request_id  TEXT NOT NULL,
    code        TEXT UNIQUE,   -- the random part of its buttons' data; null if it has none
    shown       TEXT NOT NULL, -- a JSON string: the message's text
    chat        TEXT,          -- this and the next are null until it has been sent
    message     TEXT,
    closed_at   BIGINT,        -- when the message was changed to show the outcome
    UNIQUE (destination, request_id)
);
