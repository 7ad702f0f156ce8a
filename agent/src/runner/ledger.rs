//! The replicas on record in the state folder, so that the next run finds them after a kill.

use std::{fs::File, path::Path};

use common::{
    Name,
    config::ServiceConfig,
    state::{self, Saver, StateFile},
};

use super::{
    process,
    record::{Kind, Record},
};

const FILE_VERSION: u32 = 1;

/// Does nothing until it is opened, so that an agent without replicas needs no disk.
#[derive(Default)]
pub(crate) struct ReplicaLedger {
    /// What the last run left, until its service takes it.
    found: Vec<Record>,
    open: Option<OpenLedger>,
}

struct OpenLedger {
    records: Saver<Vec<Record>>,
    _folder_lock: File,
}

impl ReplicaLedger {
    /// Also kills the processes of an earlier run that none of `services` will adopt.
    pub(crate) fn open(&mut self, folder: &Path, services: &[ServiceConfig]) -> anyhow::Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        let lock = state::lock_folder(folder)?;
        let records: Saver<Vec<Record>> =
            StateFile::new(folder.join("replicas.json"), FILE_VERSION)
                .saved_at_once("a restart may replace replicas instead of adopting them")
                .open()?;
        let stored = records.read(Vec::clone);
        let is_wanted = |record: &Record| {
            services.iter().any(|service| service.name == record.service && service.has_runner())
        };
        let alive =
            stored.iter().filter(|record| record.is_unit() || process::is_alive(record)).cloned();
        let unwanted: Vec<_>;
        (self.found, unwanted) = alive.partition(is_wanted);
        process::kill_strays(folder, &self.found, &unwanted);
        for record in unwanted {
            if let Kind::Unit { name } = record.kind {
                tracing::warn!("{name} belongs to no configured service; stop it with systemctl");
            }
        }

        self.open = Some(OpenLedger { records, _folder_lock: lock });
        Ok(())
    }

    pub(crate) fn take_found(&mut self, service: &Name) -> Vec<Record> {
        self.found.extract_if(.., |record| record.service == *service).collect()
    }

    /// Writes in the background, if anything changed.
    pub(crate) fn record(&self, records: Vec<Record>) {
        if let Some(open) = &self.open
            && open.records.read(|saved| *saved != records)
        {
            open.records.change(|saved| *saved = records);
        }
    }

    /// Waits for the last write.
    pub(crate) async fn close(self) {
        if let Some(open) = self.open {
            open.records.close().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_file_is_read() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/replicas-v1.json");
        let records: Vec<Record> = state::load(&path, FILE_VERSION).unwrap().unwrap();
        assert_eq!(records[0].kind, Kind::Process { started_unix_s: 1_700_000_000 });
        assert_eq!(records[1].kind, Kind::Unit { name: "web@40003.service".into() });
    }
}
