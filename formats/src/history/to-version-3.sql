-- What is left of `seconds` and `twin_checks` once they are old: a row for each minute of the clock, at the
-- time of its first second. Seconds that come after their minute was rolled up get a further row.
CREATE TABLE minutes (
    service INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    mean_offset_ms INTEGER NOT NULL,
    seconds INTEGER NOT NULL,
    -- Those in which the load was seen.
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
    -- The load of each seen second, as packed_rates.rs describes.
    rates BLOB NOT NULL,
    PRIMARY KEY (service, unix_ms)
) WITHOUT ROWID;
