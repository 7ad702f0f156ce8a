CREATE TABLE services (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (cluster, name)
);

-- One row per decision. NULL is unknown, not zero.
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

-- kind: 0 scale, 1 thresholds, 2 condition, 3 order.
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
