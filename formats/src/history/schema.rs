//! The history's versions, and the way from each to the next.

use std::path::Path;

use anyhow::ensure;
use rusqlite::{Connection, OpenFlags};

/// Entry `n` takes a file from version `n` to the next; an empty file has version 0.
///
/// A new version is one more entry, a stand-in in [`open_to_read`], and a frozen sample in the tests.
pub(super) const MIGRATIONS: &[&str] = &[
    include_str!("to-version-1.sql"),
    include_str!("to-version-2.sql"),
    include_str!("to-version-3.sql"),
];

/// Readers change no file. What an older one lacks is made up for this connection alone, under names that hide the file's.
pub(super) fn open_to_read(path: &Path) -> anyhow::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let version = known_version(&connection, MIGRATIONS)?;
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    if version < 2 {
        connection.execute_batch(
            "CREATE TEMP VIEW seconds AS SELECT *, 0.0 AS judged_requests, 0.0 AS slow_requests FROM main.seconds;
            CREATE TEMP TABLE request_totals (service, span_s, unix_ms, latency_s, seen_s, judged_requests, slow_requests);",
        )?;
    }
    if version < 3 {
        connection.execute_batch(&MIGRATIONS[2].replace("CREATE TABLE", "CREATE TEMP TABLE"))?;
    }
    Ok(connection)
}

/// Creates the file, or brings it to the newest version. A newer file is left as it is.
pub(super) fn open_to_write(path: &Path, migrations: &[&str]) -> anyhow::Result<Connection> {
    let mut connection = Connection::open(path)?;
    let version = known_version(&connection, migrations)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;")?;
    for (reached, migration) in (1_u32..).zip(migrations).skip(version) {
        // One transaction each, so that a kill or a full disk leaves a whole version.
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", reached)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn known_version(connection: &Connection, migrations: &[&str]) -> anyhow::Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= migrations.len(),
        "history version {version} needs a newer SimuScale"
    );
    Ok(version as usize)
}
