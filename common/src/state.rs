//! State files: versioned JSON, replaced atomically, so that a kill at any moment leaves one whole.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::{sync::watch, task::JoinHandle};

/// Changes that come closer together than this are saved as one.
const SAVE_GAP: Duration = Duration::from_millis(200);
/// A large file waits one gap for each so many bytes, since it changes more often and costs more to save.
const BYTES_PER_GAP: u64 = 32 << 10;
const MAX_GAPS: u64 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const DAMAGED_MARK: &str = ".damaged-";
const ROLE_FOLDERS: [&str; 4] = ["agent", "autoscaler", "autoscaler/forecasts", "coordinator"];

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    state: T,
}

/// `None` if there is no file yet. A damaged or newer file is an error, and is left as it is.
pub fn load<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<Option<T>> {
    let read = || {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let stored: Envelope<IgnoredAny> = serde_json::from_slice(&bytes)?;
        ensure!(
            stored.version <= version,
            "its version, {}, needs a newer SimuScale",
            stored.version
        );
        Ok(Some(serde_json::from_slice::<Envelope<T>>(&bytes)?.state))
    };
    read().with_context(|| format!("cannot use {}; move it away to start afresh", path.display()))
}

/// As [`load`], but a damaged file is set aside and counts as none.
pub fn load_or_set_aside<T: DeserializeOwned>(
    path: &Path,
    version: u32,
) -> anyhow::Result<Option<T>> {
    load(path, version).or_else(|error| match error.downcast_ref::<serde_json::Error>() {
        Some(damage) => set_aside(path, &[], damage).map(|()| None),
        None => Err(error),
    })
}

/// Renames a damaged file, and those of its name with one of `suffixes`. Nothing is deleted.
pub fn set_aside(path: &Path, suffixes: &[&str], damage: &dyn Display) -> anyhow::Result<()> {
    let with = |path: &Path, suffix: &str| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        PathBuf::from(name)
    };
    let aside = (crate::process::unix_s() as u64..)
        .map(|unix_s| with(path, &format!("{DAMAGED_MARK}{unix_s}")))
        .find(|aside| !aside.exists())
        .context("no name is free")?;
    for suffix in suffixes.iter().chain(&[""]).filter(|suffix| with(path, suffix).exists()) {
        fs::rename(with(path, suffix), with(&aside, suffix))
            .with_context(|| format!("{} is damaged, and cannot be set aside", path.display()))?;
    }
    let (path, aside) = (path.display(), aside.display());
    tracing::error!("{path} is damaged ({damage}); it is kept as {aside}, and starts afresh");
    Ok(())
}

/// The files that any role has set aside under `state_dir`.
pub fn damaged_files(state_dir: &Path) -> Vec<PathBuf> {
    let folders = ROLE_FOLDERS.iter().filter_map(|role| fs::read_dir(state_dir.join(role)).ok());
    let is_set_aside = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let time = name.to_str().and_then(|name| name.rsplit_once(DAMAGED_MARK));
        time.is_some_and(|(_, unix_s)| unix_s.parse::<u64>().is_ok())
    };
    folders.flatten().flatten().filter(is_set_aside).map(|entry| entry.path()).collect()
}

pub fn save<T: Serialize>(path: &Path, version: u32, state: &T) -> anyhow::Result<()> {
    replace(path, serde_json::to_vec_pretty(&Envelope { version, state }))
}

/// Without white space, for state that is mostly long lists of numbers.
pub fn save_compact<T: Serialize>(path: &Path, version: u32, state: &T) -> anyhow::Result<()> {
    replace(path, serde_json::to_vec(&Envelope { version, state }))
}

fn replace(path: &Path, content: serde_json::Result<Vec<u8>>) -> anyhow::Result<()> {
    let write = || {
        // A fixed name, so that kills leave at most one stray file.
        let next = path.with_extension("next");
        let mut file = File::create(&next)?;
        file.write_all(&content?)?;
        file.sync_all()?;
        anyhow::Ok(fs::rename(next, path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Where a role keeps some state, and how it is saved.
pub struct StateFile {
    path: PathBuf,
    version: u32,
    save_gap: Duration,
    while_unsaved: &'static str,
    is_compact: bool,
}

impl StateFile {
    pub fn new(path: PathBuf, version: u32) -> Self {
        Self {
            path,
            version,
            save_gap: SAVE_GAP,
            while_unsaved: "going on from memory",
            is_compact: false,
        }
    }

    /// Saves as [`save_compact`] does.
    pub fn compact(self) -> Self {
        Self { is_compact: true, ..self }
    }

    /// Leaves no gap between saves, for state that nobody sends again after a kill.
    /// `while_unsaved` tells the operator what a failed save puts at risk.
    pub fn saved_at_once(self, while_unsaved: &'static str) -> Self {
        Self { save_gap: Duration::ZERO, while_unsaved, ..self }
    }

    /// Loads the file, or the default if it is missing or damaged, and saves each later change.
    pub fn open<T>(self) -> anyhow::Result<Saver<T>>
    where
        T: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let initial = load_or_set_aside(&self.path, self.version)?.unwrap_or_default();
        Ok(Saver::start(self, initial))
    }

    async fn save_changes<T>(
        self,
        mut changes: watch::Receiver<T>,
        status: watch::Sender<SaveStatus>,
    ) where
        T: Clone + Serialize + Send + Sync + 'static,
    {
        let mut has_failed = false;
        while changes.changed().await.is_ok() {
            let (path, state) = (self.path.clone(), changes.borrow_and_update().clone());
            let save = if self.is_compact { save_compact } else { save };
            let saved = tokio::task::spawn_blocking(move || {
                let error = save(&path, self.version, &state).err();
                (error, fs::metadata(path).map_or(0, |file| file.len()))
            });
            let (error, bytes) = saved.await.unwrap_or_default();
            if let (Some(error), false) = (&error, has_failed) {
                tracing::error!("{error:#}; {}, and trying again", self.while_unsaved);
            }
            has_failed = error.is_some();
            // Under the status's lock, so that a change made meanwhile is not taken for saved.
            status.send_modify(|status| {
                *status = match changes.has_changed() {
                    _ if has_failed => SaveStatus::Failing,
                    Ok(true) => SaveStatus::Pending,
                    _ => SaveStatus::Saved,
                }
            });
            let is_open = changes.has_changed().is_ok();
            if has_failed && is_open {
                changes.mark_changed();
            }
            let gap = self.save_gap * (bytes / BYTES_PER_GAP).clamp(1, MAX_GAPS) as u32;
            tokio::time::sleep(if has_failed { RETRY_AFTER } else { gap }).await;
        }
    }
}

/// Whether a kill would lose the last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveStatus {
    Saved,
    Pending,
    /// The last attempt failed, and another follows each second.
    Failing,
}

/// State that is saved in the background after each change, so that a slow or full disk stops nothing.
pub struct Saver<T> {
    state: watch::Sender<T>,
    status: watch::Sender<SaveStatus>,
    task: JoinHandle<()>,
}

impl<T: Clone + Serialize + Send + Sync + 'static> Saver<T> {
    pub fn spawn(path: PathBuf, version: u32, initial: T) -> Self {
        Self::start(StateFile::new(path, version), initial)
    }

    fn start(file: StateFile, initial: T) -> Self {
        let (state, changes) = watch::channel(initial);
        let status = watch::Sender::new(SaveStatus::Saved);
        Self { state, task: tokio::spawn(file.save_changes(changes, status.clone())), status }
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.state.borrow())
    }

    pub fn change(&self, change: impl FnOnce(&mut T)) {
        self.status.send_modify(|status| {
            self.state.send_modify(change);
            if *status == SaveStatus::Saved {
                *status = SaveStatus::Pending;
            }
        });
    }

    pub fn status(&self) -> SaveStatus {
        *self.status.borrow()
    }

    /// Waits until the last change is saved, or has failed to be.
    pub async fn close(self) {
        drop(self.state);
        let _ = self.task.await;
    }
}

/// Creates a role's state folder and keeps other processes out of it while the result lives.
pub fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    let open = || fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let lock = open().with_context(|| format!("state_dir: cannot use {}", folder.display()))?;
    if lock.try_lock().is_err() {
        bail!(
            "another process is using {}; stop it, or give this one its own state_dir",
            folder.display()
        );
    }
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_file_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.json");
        assert_eq!(load::<u32>(&path, 1).unwrap(), None);
        save(&path, 2, &7).unwrap();
        assert!(format!("{:#}", load::<u32>(&path, 1).unwrap_err()).contains("newer"));
        assert!(load_or_set_aside::<u32>(&path, 1).is_err());
        assert_eq!(load::<u32>(&path, 2).unwrap(), Some(7));
    }

    #[test]
    fn each_damaged_file_is_kept_under_a_name_of_its_own() {
        let state_dir = tempfile::tempdir().unwrap();
        let path = state_dir.path().join("agent/replicas.json");
        fs::create_dir(state_dir.path().join("agent")).unwrap();
        let damages = ["", "\0\0", r#"{"version":1,"sta"#, r#"{"version":1,"state":"seven"}"#];
        for damaged in damages {
            fs::write(&path, damaged).unwrap();
            assert_eq!(load_or_set_aside::<u32>(&path, 1).unwrap(), None);
        }
        let mut kept = damaged_files(state_dir.path());
        kept.sort();
        let kept: Vec<_> = kept.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert_eq!(kept, damages);
    }

    #[tokio::test]
    async fn the_last_change_is_there_at_the_next_opening() {
        let folder = tempfile::tempdir().unwrap();
        let open = || StateFile::new(folder.path().join("state.json"), 1).open::<Vec<u32>>();
        let saver = open().unwrap();
        for number in [1, 2] {
            saver.change(|numbers| numbers.push(number));
        }
        saver.close().await;
        assert_eq!(open().unwrap().read(Vec::clone), [1, 2]);
    }

    #[test]
    fn a_folder_has_one_user() {
        let folder = tempfile::tempdir().unwrap();
        let _held = lock_folder(folder.path()).unwrap();
        assert!(lock_folder(folder.path()).is_err());
    }
}
