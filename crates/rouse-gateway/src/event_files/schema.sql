-- The files that belong to an event. Only a source writes these rows, so no event's data can name a file.
CREATE TABLE event_files (
    event_name TEXT NOT NULL,
    event_id   TEXT NOT NULL,
    position   BIGINT NOT NULL,
    stored_at  BIGINT NOT NULL,        -- milliseconds since the Unix epoch
    size       BIGINT NOT NULL,        -- of `content`
    name       TEXT NOT NULL,          -- with `folder`, a path inside that
    folder     TEXT,                   -- set for a file that stays where it is
    content    BLOB,
    PRIMARY KEY (event_name, event_id, position)
);

CREATE INDEX event_files_by_age ON event_files (stored_at, size);
