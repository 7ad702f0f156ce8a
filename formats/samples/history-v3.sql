CREATE TABLE services (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (cluster, name)
);

CREATE TABLE seconds (
    service INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    rps REAL,
    failed_rps REAL NOT NULL,
    percentile_s REAL,
    violated INTEGER,
    service_s REAL,
    ready INTEGER NOT NULL,
    total INTEGER NOT NULL,
    decided INTEGER NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (service, unix_ms)
) WITHOUT ROWID;

CREATE TABLE events (
    service INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (service, unix_ms);

CREATE TABLE twin_checks (
    service INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    predicted_mean_s REAL NOT NULL,
    observed_mean_s REAL NOT NULL,
    error REAL NOT NULL,
    PRIMARY KEY (service, unix_ms)
) WITHOUT ROWID;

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

CREATE TABLE minutes (
    service INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    mean_offset_ms INTEGER NOT NULL,
    seconds INTEGER NOT NULL,
    seen_s INTEGER NOT NULL,
    rps_sum REAL NOT NULL,
    failed_rps_sum REAL NOT NULL,
    worst_percentile_s REAL,
    windows INTEGER NOT NULL,
    violations INTEGER NOT NULL,
    last_service_s REAL,
    ready_sum INTEGER NOT NULL,
    total_sum INTEGER NOT NULL,
    decided_sum INTEGER NOT NULL,
    judged_requests REAL NOT NULL,
    slow_requests REAL NOT NULL,
    twin_checks INTEGER NOT NULL,
    predicted_sum_s REAL NOT NULL,
    observed_sum_s REAL NOT NULL,
    rates BLOB NOT NULL,
    PRIMARY KEY (service, unix_ms)
) WITHOUT ROWID;

INSERT INTO services VALUES (1, 'edge', 'api');
INSERT INTO seconds VALUES (1, 1798196400000, 40.0, 0.0, 0.41, 0, 0.2, 10, 10, 10, 'Fits', 40.0, 0.0);
INSERT INTO seconds VALUES (1, 1798196401000, 44.0, 0.0, 0.66, 1, 0.2, 10, 10, 11, 'Demand', 44.0, 3.0);
INSERT INTO events VALUES (1, 1798196401500, 3, 'an operator paused');
INSERT INTO twin_checks VALUES (1, 1798196401000, 0.24, 0.25, 0.03);
INSERT INTO request_totals VALUES (1, 60, 1798196400000, 0.6, 2.0, 84.0, 3.0);
INSERT INTO request_totals VALUES (1, 3600, 1798196400000, 0.6, 2.0, 84.0, 3.0);
INSERT INTO minutes VALUES (1, 1798023600000, 3750, 4, 3, 379.0, 0.0, 0.7, 3, 1, 0.25, 36, 40, 44, 379.0, 5.0, 2, 0.5, 0.6, x'a001069d0808');
PRAGMA user_version = 3;
