ALTER TABLE seconds ADD COLUMN judged_requests REAL NOT NULL DEFAULT 0;
ALTER TABLE seconds ADD COLUMN slow_requests REAL NOT NULL DEFAULT 0;

-- The account of an objective on requests, by the minute and by the hour. It outlives `seconds`.
-- A request is slow only by some latency, so each latency has sums of its own.
CREATE TABLE request_totals (
    service INTEGER NOT NULL,
    span_s INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    latency_s REAL NOT NULL,
    seen_s REAL NOT NULL,
    judged_requests REAL NOT NULL,
    slow_requests REAL NOT NULL,
    PRIMARY KEY (service, span_s, unix_ms, latency_s)
) WITHOUT ROWID;
