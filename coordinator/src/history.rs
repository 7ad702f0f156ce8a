//! History in SQLite. One thread writes it, so a slow or full disk holds up nothing else.

mod writer;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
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
}

impl History {
    pub(crate) fn open(
        path: PathBuf,
        options: &CoordinatorConfig,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Self, JoinHandle<()>)> {
        let mut writer = BatchWriter::new(path.clone(), options, metrics.clone());
        writer.check().with_context(|| {
            format!("cannot use {}; move it away to start a new history", path.display())
        })?;
        let (rows, queued) = mpsc::sync_channel(QUEUE_ROWS);
        Ok((
            Self { path: Arc::new(path), rows, metrics, is_in_doubt: writer.is_in_doubt.clone() },
            std::thread::spawn(move || writer.run(&queued)),
        ))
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
        if self.rows.try_send(Some(QueuedRow { key: key.clone(), row })).is_err() {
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
