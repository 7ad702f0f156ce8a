//! History in SQLite. One thread writes it, so a slow or full disk holds up nothing else.

mod read;
mod write;

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use anyhow::Context;
use common::{config::CoordinatorConfig, message::Digest, process};
use serde::{Deserialize, Serialize};
use sim::tuner::TwinCheck;

pub(crate) use read::Series;

use crate::{metrics::Metrics, world::Key};

const SCHEMA_VERSION: u32 = 1;
const QUEUE_ROWS: usize = 65_536;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub unix_s: f64,
    pub kind: EventKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Scale = 0,
    Thresholds = 1,
    Condition = 2,
    Order = 3,
}

enum Row {
    Second(f64, Digest),
    Event(Event),
    Twin(f64, TwinCheck),
}

#[derive(Clone)]
pub(crate) struct History {
    path: Arc<PathBuf>,
    /// `None` asks the writer to end.
    rows: mpsc::SyncSender<Option<(Key, Row)>>,
    metrics: Arc<Metrics>,
}

impl History {
    pub(crate) fn open(
        path: PathBuf,
        options: &CoordinatorConfig,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Self, JoinHandle<()>)> {
        let mut writer = write::Writer::new(path.clone(), options, metrics.clone());
        writer.check().with_context(|| {
            format!("cannot use {}; move it away to start a new history", path.display())
        })?;
        let (rows, queued) = mpsc::sync_channel(QUEUE_ROWS);
        Ok((
            Self { path: Arc::new(path), rows, metrics },
            std::thread::spawn(move || writer.run(&queued)),
        ))
    }

    pub(crate) fn add_second(&self, key: &Key, unix_s: f64, digest: Digest) {
        self.add(key, Row::Second(unix_s, digest));
    }

    pub(crate) fn add_event(&self, key: &Key, event: Event) {
        self.add(key, Row::Event(event));
    }

    pub(crate) fn add_twin_check(&self, key: &Key, check: TwinCheck) {
        self.add(key, Row::Twin(process::unix_s(), check));
    }

    fn add(&self, key: &Key, row: Row) {
        if self.rows.try_send(Some((key.clone(), row))).is_err() {
            self.metrics.history_dropped.inc();
        }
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
