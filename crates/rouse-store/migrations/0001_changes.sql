-- One row. A command raises the counter, and a running server follows it.
CREATE TABLE changes (
    counter BIGINT NOT NULL
);

INSERT INTO changes (counter) VALUES (0);
