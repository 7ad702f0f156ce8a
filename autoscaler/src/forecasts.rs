//! What each service's forecast has learned, in a file of its own, so that a restart forgets no cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use common::{Name, state};
use control::ForecastMemory;
use tokio::{sync::mpsc, task::JoinHandle};

const FORECAST_VERSION: u32 = 1;
/// A memory is saved after this share of the uptime, within these bounds: a kill loses little of it.
const SAVE_AFTER_UPTIME_SHARE: f64 = 0.05;
const SAVE_AFTER_S: (f64, f64) = (10.0, 300.0);
const SAVES_PER_SECOND: usize = 8;
/// No forecast looks as far back, so an older file is a removed service's.
const KEPT: Duration = Duration::from_secs(28 * 86_400);

pub(crate) struct ForecastFiles {
    folder: PathBuf,
    saves: mpsc::Sender<(PathBuf, ForecastMemory)>,
    writer: JoinHandle<()>,
    saved_at_s: BTreeMap<Name, f64>,
    /// Services whose file is newer or cannot be read, and is left as it is.
    unreadable: BTreeSet<Name>,
}

fn remove_old_files(folder: &Path) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let is_ours = entry.path().extension().is_some_and(|it| it == "json" || it == "next");
        if is_ours && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl ForecastFiles {
    /// Trouble with the disk is logged and stops nothing, since a forecast can be learned again.
    pub(crate) fn open(folder: PathBuf) -> Self {
        if let Err(error) =
            std::fs::create_dir_all(&folder).and_then(|()| remove_old_files(&folder))
        {
            tracing::warn!("cannot use {}: {error}", folder.display());
        }
        let (saves, mut queued) = mpsc::channel::<(PathBuf, ForecastMemory)>(SAVES_PER_SECOND);
        let writer = tokio::spawn(async move {
            let mut has_failed = false;
            while let Some((path, memory)) = queued.recv().await {
                let save = move || state::save_compact(&path, FORECAST_VERSION, &memory);
                let error = tokio::task::spawn_blocking(save).await.ok().and_then(Result::err);
                if let (Some(error), false) = (&error, has_failed) {
                    tracing::warn!("{error:#}; a restart would forget the forecast");
                }
                has_failed = error.is_some();
            }
        });
        Self { folder, saves, writer, saved_at_s: BTreeMap::new(), unreadable: BTreeSet::new() }
    }

    fn path(&self, service: &Name) -> PathBuf {
        self.folder.join(format!("{service}.json"))
    }

    pub(crate) fn load(&mut self, service: &Name) -> Option<ForecastMemory> {
        self.unreadable.remove(service);
        let loaded = state::load_or_set_aside(&self.path(service), FORECAST_VERSION);
        loaded.context("the forecast starts afresh, and is not saved").unwrap_or_else(|error| {
            tracing::warn!(%service, "{error:#}");
            self.unreadable.insert(service.clone());
            None
        })
    }

    /// Call once a second. Saves the few that have waited longest.
    pub(crate) fn save_due<'a>(
        &mut self,
        uptime_s: f64,
        memories: impl Iterator<Item = (&'a Name, &'a ForecastMemory)>,
    ) {
        let pause_s = (SAVE_AFTER_UPTIME_SHARE * uptime_s).clamp(SAVE_AFTER_S.0, SAVE_AFTER_S.1);
        self.saved_at_s.retain(|_, at_s| uptime_s - *at_s < 10.0 * pause_s);
        let mut due: Vec<_> = memories
            .map(|(service, memory)| {
                (self.saved_at_s.get(service).copied().unwrap_or(0.0), service, memory)
            })
            .filter(|(at_s, service, _)| {
                uptime_s - at_s >= pause_s && !self.unreadable.contains(service)
            })
            .collect();
        due.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, service, memory) in due.into_iter().take(SAVES_PER_SECOND) {
            if self.saves.try_send((self.path(service), memory.clone())).is_ok() {
                self.saved_at_s.insert(service.clone(), uptime_s);
            }
        }
    }

    /// Saves all, and waits for that.
    pub(crate) async fn close(self, memories: Vec<(Name, ForecastMemory)>) {
        for (service, memory) in memories {
            if !self.unreadable.contains(&service) {
                let _ = self.saves.send((self.path(&service), memory)).await;
            }
        }
        drop(self.saves);
        let _ = self.writer.await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../samples/forecast-v1.json");

    #[tokio::test]
    async fn version_1_opens_whole_and_a_newer_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = ForecastFiles::open(folder.path().to_owned());
        let [old, newer, copy] = ["old", "newer", "copy"].map(Name::sanitized);
        let newer_text = SAMPLE.replace("\"version\":1", "\"version\":2");
        let [old_path, newer_path, copy_path] = [&old, &newer, &copy].map(|name| files.path(name));
        std::fs::write(old_path, SAMPLE).unwrap();
        std::fs::write(&newer_path, &newer_text).unwrap();

        let memory = files.load(&old).unwrap();
        assert_eq!(files.load(&newer), None);
        files.save_due(60.0, [(&copy, &memory), (&newer, &memory)].into_iter());
        files.close(vec![(newer, memory)]).await;
        assert_eq!(std::fs::read_to_string(copy_path).unwrap(), SAMPLE.trim_end());
        assert_eq!(std::fs::read_to_string(newer_path).unwrap(), newer_text);
    }
}
