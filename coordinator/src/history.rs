//! History in SQLite. One thread writes it, so a slow or full disk holds up nothing else.

mod writer;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread::JoinHandle,
};

use anyhow::Context;
use common::{config::CoordinatorConfig, message::JudgedDigest, process};
use formats::history::{HistoryEvent, HistoryRow, ServiceHistory, StoredService, is_damage};
use tuner::TwinCheck;

use crate::{key::ServiceKey, metrics::Metrics};
use writer::{BatchWriter, QUEUE_ROWS, QueuedRow};

#[derive(Clone)]
pub(crate) struct History {
    path: Arc<PathBuf>,
    /// `None` asks the writer to end.
    rows: mpsc::SyncSender<Option<QueuedRow>>,
    metrics: Arc<Metrics>,
    is_in_doubt: Arc<AtomicBool>,
    unwritten_rows: Arc<AtomicUsize>,
}

/// Rows wait in its queue until the file has been opened.
pub(crate) struct UnopenedFile {
    path: Arc<PathBuf>,
    writer: BatchWriter,
    queued: mpsc::Receiver<Option<QueuedRow>>,
}

impl UnopenedFile {
    /// Blocks while the file is recovered and migrated, and returns the thread that writes it.
    pub(crate) fn open(self) -> anyhow::Result<JoinHandle<()>> {
        let Self { path, mut writer, queued } = self;
        writer.check().with_context(|| {
            format!("cannot use {}; move it away to start a new history", path.display())
        })?;
        Ok(std::thread::spawn(move || writer.run(&queued)))
    }
}

impl History {
    pub(crate) fn new(
        path: PathBuf,
        options: &CoordinatorConfig,
        metrics: Arc<Metrics>,
    ) -> (Self, UnopenedFile) {
        let writer = BatchWriter::new(path.clone(), options, metrics.clone());
        let (path, (rows, queued)) = (Arc::new(path), mpsc::sync_channel(QUEUE_ROWS));
        let history = Self {
            path: path.clone(),
            rows,
            metrics,
            is_in_doubt: writer.is_in_doubt.clone(),
            unwritten_rows: writer.unwritten_rows.clone(),
        };
        (history, UnopenedFile { path, writer, queued })
    }

    /// Most of the queue is kept for new decisions, which cannot be put off.
    pub(crate) fn room_for_backfill(&self) -> usize {
        (QUEUE_ROWS / 4).saturating_sub(self.unwritten_rows.load(Relaxed))
    }

    pub(crate) fn add_second(
        &self,
        key: &ServiceKey,
        unix_s: f64,
        digest: impl Into<JudgedDigest>,
    ) {
        self.add(key, HistoryRow::Second { unix_s, digest: digest.into() });
    }

    pub(crate) fn add_event(&self, key: &ServiceKey, event: HistoryEvent) {
        self.add(key, HistoryRow::Event(event));
    }

    pub(crate) fn add_twin_check(&self, key: &ServiceKey, check: TwinCheck) {
        let TwinCheck { predicted_mean_s, observed_mean_s, error } = check;
        let unix_s = process::unix_s();
        self.add(key, HistoryRow::TwinCheck { unix_s, predicted_mean_s, observed_mean_s, error });
    }

    fn add(&self, key: &ServiceKey, row: HistoryRow) {
        self.unwritten_rows.fetch_add(1, Relaxed);
        if self.rows.try_send(Some(QueuedRow { key: key.clone(), row })).is_err() {
            self.unwritten_rows.fetch_sub(1, Relaxed);
            self.metrics.history_dropped.inc();
        }
    }

    /// Reads a service's last `span_s`, and blocks. Damage that it meets is left to the writer.
    pub(crate) fn read<T>(
        &self,
        key: &ServiceKey,
        span_s: f64,
        read: impl FnOnce(ServiceHistory) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let service =
            StoredService { cluster: key.cluster.to_string(), name: key.service.to_string() };
        let open = || ServiceHistory::open(&self.path, service, process::unix_s() - span_s);
        process::survive_panic(|| read(open()?)).flatten().inspect_err(|error| {
            self.is_in_doubt.fetch_or(is_damage(error), Relaxed);
        })
    }

    /// Waits until what is queued has been written.
    pub(crate) fn close(&self, writer: JoinHandle<()>) {
        if self.rows.send(None).is_ok() {
            let _ = writer.join();
        }
    }
}

#[cfg(test)]
mod tests;
