//! The thread that writes the history in batches.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::Receiver,
    },
    time::{Duration, Instant},
};

use common::{config::CoordinatorConfig, process, state};
use formats::history::{HistoryRow, HistoryWriter, Retention, is_damage, may_pass};

use crate::{key::ServiceKey, metrics::Metrics};

pub(super) const QUEUE_ROWS: usize = 65_536;
const BATCH_GAP: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// So that a failing disk does not fill up with damaged files.
const SET_ASIDE_GAP: Duration = Duration::from_secs(600);

pub(super) struct QueuedRow {
    pub(super) key: ServiceKey,
    pub(super) row: HistoryRow,
}

pub(super) struct BatchWriter {
    path: PathBuf,
    /// `None` until the file could be opened.
    file: Option<HistoryWriter>,
    retention_s: f64,
    max_bytes: i64,
    metrics: Arc<Metrics>,
    pruned: Option<Instant>,
    set_aside: Option<Instant>,
    /// Asks for the whole file to be checked before the next batch.
    pub(super) is_in_doubt: Arc<AtomicBool>,
    pub(super) unwritten_rows: Arc<AtomicUsize>,
}

impl BatchWriter {
    pub(super) fn new(path: PathBuf, options: &CoordinatorConfig, metrics: Arc<Metrics>) -> Self {
        metrics.history_writable.set(1);
        let max_bytes = options.max_history_size.0.try_into().unwrap_or(i64::MAX);
        Self {
            path,
            file: None,
            retention_s: options.retention.0,
            max_bytes,
            metrics,
            pruned: None,
            set_aside: None,
            is_in_doubt: Arc::default(),
            unwritten_rows: Arc::default(),
        }
    }

    /// Fails for a newer file, but not for a full disk, which may pass.
    pub(super) fn check(&mut self) -> anyhow::Result<()> {
        self.write(&[]).or_else(|error| if may_pass(&error) { Ok(()) } else { Err(error) })
    }

    pub(super) fn run(mut self, queued: &Receiver<Option<QueuedRow>>) {
        self.is_in_doubt.store(true, Relaxed);
        while let Ok(first) = queued.recv() {
            let batch: Vec<_> =
                [first].into_iter().chain(queued.try_iter().take(QUEUE_ROWS)).collect();
            let is_last = batch.iter().any(Option::is_none);
            let rows: Vec<_> = batch.into_iter().flatten().collect();
            let result = process::survive_panic(|| self.write(&rows)).flatten();
            self.unwritten_rows.fetch_sub(rows.len(), Relaxed);
            let was_writable = self.metrics.history_writable.set(result.is_ok().into()) == 1;
            match result {
                Ok(()) if !was_writable => tracing::info!("history is being written again"),
                Ok(()) => {}
                Err(error) => {
                    self.metrics.history_dropped.inc_by(rows.len() as u64);
                    if was_writable {
                        tracing::error!(
                            "cannot write history: {error:#}; scaling and tuning go on"
                        );
                    }
                }
            }
            if is_last {
                return;
            }
            std::thread::sleep(BATCH_GAP);
        }
    }

    /// A damaged file is set aside, and the rows begin a new one.
    fn write(&mut self, rows: &[QueuedRow]) -> anyhow::Result<()> {
        let may_set_aside = self.set_aside.is_none_or(|at| at.elapsed() >= SET_ASIDE_GAP);
        match self.write_once(rows) {
            Err(damage) if is_damage(&damage) && may_set_aside => {
                self.file = None;
                state::set_aside(&self.path, &["-wal", "-shm"], &damage)?;
                self.set_aside = Some(Instant::now());
                self.write_once(rows)
            }
            result => result,
        }
    }

    fn write_once(&mut self, rows: &[QueuedRow]) -> anyhow::Result<()> {
        let file = self.file.take().map_or_else(|| HistoryWriter::open(&self.path), Ok)?;
        if self.is_in_doubt.swap(false, Relaxed) {
            file.verify()?;
        }
        let prunes = !rows.is_empty() && self.pruned.is_none_or(|at| at.elapsed() >= PRUNE_EVERY);
        let retention = prunes.then(|| Retention {
            now_unix_s: process::unix_s(),
            oldest_unix_s: process::unix_s() - self.retention_s,
            max_bytes: self.max_bytes,
        });
        if prunes {
            self.pruned = Some(Instant::now());
        }
        let rows = rows.iter().map(|QueuedRow { key, row }| (&*key.cluster, &*key.service, row));
        if let Some(pruned) = self.file.insert(file).write(rows, retention)? {
            self.metrics.history_bytes.set(pruned.bytes_in_use);
            // What is left is taken up with the next batch.
            self.pruned.take_if(|_| !pruned.is_done);
        }
        Ok(())
    }
}
