//! The thread that writes the history in batches.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use common::{config::CoordinatorConfig, process};
use formats::history::{HistoryRow, HistoryWriter, Retention, may_pass};

use crate::{key::ServiceKey, metrics::Metrics};

pub(super) const QUEUE_ROWS: usize = 65_536;
const BATCH_GAP: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(10);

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
        }
    }

    /// Fails for a damaged or newer file, but not for a full disk, which may pass.
    pub(super) fn check(&mut self) -> anyhow::Result<()> {
        self.write(&[]).or_else(|error| if may_pass(&error) { Ok(()) } else { Err(error) })
    }

    pub(super) fn run(mut self, queued: &Receiver<Option<QueuedRow>>) {
        while let Ok(first) = queued.recv() {
            let batch: Vec<_> =
                [first].into_iter().chain(queued.try_iter().take(QUEUE_ROWS)).collect();
            let is_last = batch.iter().any(Option::is_none);
            let rows: Vec<_> = batch.into_iter().flatten().collect();
            let result = self.write(&rows);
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

    fn write(&mut self, rows: &[QueuedRow]) -> anyhow::Result<()> {
        let file = self.file.take().map_or_else(|| HistoryWriter::open(&self.path), Ok)?;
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
        if let Some(bytes) = self.file.insert(file).write(rows, retention)? {
            self.metrics.history_bytes.set(bytes);
        }
        Ok(())
    }
}
