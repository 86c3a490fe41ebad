-- At most one row: why the last attempt to get a certificate failed. A success deletes it.
CREATE TABLE certificate_failure (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    failure TEXT NOT NULL -- JSON
);
