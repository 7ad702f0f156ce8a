//! State files: versioned JSON, replaced atomically, so that a kill at any moment leaves one whole.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Serialize, Deserialize)]
struct Stored<T> {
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
        let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes)?;
        ensure!(
            stored.version <= version,
            "its version, {}, needs a newer SimuScale",
            stored.version
        );
        Ok(Some(serde_json::from_value(stored.state)?))
    };
    read().with_context(|| format!("cannot use {}; move it away to start afresh", path.display()))
}

pub fn save<T: Serialize>(path: &Path, version: u32, state: &T) -> anyhow::Result<()> {
    let write = || {
        // A fixed name, so that kills leave at most one stray file.
        let next = path.with_extension("next");
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec_pretty(&Stored { version, state })?)?;
        file.sync_all()?;
        anyhow::Ok(fs::rename(next, path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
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
        assert_eq!(load::<u32>(&path, 2).unwrap(), Some(7));
    }

    #[test]
    fn a_folder_has_one_user() {
        let folder = tempfile::tempdir().unwrap();
        let _held = lock_folder(folder.path()).unwrap();
        assert!(lock_folder(folder.path()).is_err());
    }
}
