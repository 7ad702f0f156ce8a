//! The new lines of a file that is renamed, replaced or truncated now and then.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};

/// More than this between two reads is a backlog, which would pass for a spike.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct FollowedFile {
    path: PathBuf,
    current: Option<OpenFile>,
    /// A writer goes on with a renamed file until it is told to reopen, and its old workers for longer.
    rotated: Option<OpenFile>,
}

struct OpenFile {
    file: File,
    /// The device and the inode.
    identity: (u64, u64),
    unfinished_line: Vec<u8>,
}

impl FollowedFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, current: None, rotated: None }
    }

    /// Gives `on_line` what was written since the last call. The first call that finds the file skips its past.
    pub(super) fn read(&mut self, mut on_line: impl FnMut(&str)) -> anyhow::Result<()> {
        let mut has_lines = false;
        let opened = self.open_if_new();
        for open in self.rotated.iter_mut().chain(&mut self.current) {
            open.read(&mut |line| {
                has_lines = true;
                on_line(line);
            })?;
        }
        if has_lines { Ok(()) } else { opened }
    }

    fn open_if_new(&mut self) -> anyhow::Result<()> {
        let cannot_read = || format!("cannot read {}", self.path.display());
        let metadata = self.path.metadata().with_context(cannot_read)?;
        ensure!(metadata.is_file(), "{} is not a plain file", self.path.display());
        if self
            .current
            .as_ref()
            .is_none_or(|open| open.identity != (metadata.dev(), metadata.ino()))
        {
            let file = File::open(&self.path).with_context(cannot_read)?;
            let identity = file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))?;
            let mut open = OpenFile { file, identity, unfinished_line: Vec::new() };
            if self.current.is_none() {
                open.skip_to_last_line()?;
            }
            self.rotated = self.current.replace(open);
        }
        Ok(())
    }
}

impl OpenFile {
    fn read(&mut self, on_line: &mut impl FnMut(&str)) -> anyhow::Result<()> {
        let (length, mut position) = (self.file.metadata()?.len(), self.file.stream_position()?);
        if length < position || !self.is_where_it_left_off(position) {
            position = self.file.seek(SeekFrom::Start(0))?;
            self.unfinished_line.clear();
        }
        if length - position > MAX_READ_BYTES {
            self.skip_to_last_line()?;
            bail!("it grew by more than the limit of 64 MiB at once, which was skipped");
        }
        self.take_lines(length - position, on_line)
    }

    fn skip_to_last_line(&mut self) -> anyhow::Result<()> {
        let length = self.file.metadata()?.len();
        let position =
            self.file.seek(SeekFrom::Start(length.saturating_sub(MAX_LINE_BYTES as u64)))?;
        self.take_lines(length - position, &mut |_| {})
    }

    fn take_lines(
        &mut self,
        most_bytes: u64,
        on_line: &mut impl FnMut(&str),
    ) -> anyhow::Result<()> {
        let mut bytes = std::mem::take(&mut self.unfinished_line);
        (&self.file).take(most_bytes).read_to_end(&mut bytes)?;
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        self.unfinished_line = bytes.split_off(whole);
        self.unfinished_line.drain(..self.unfinished_line.len().saturating_sub(MAX_LINE_BYTES));
        String::from_utf8_lossy(&bytes).lines().for_each(on_line);
        Ok(())
    }

    /// A truncated file may have grown past `position` again.
    fn is_where_it_left_off(&self, position: u64) -> bool {
        let (mut before, expected) = ([0], self.unfinished_line.last().unwrap_or(&b'\n'));
        position == 0
            || self.file.read_exact_at(&mut before, position - 1).is_ok() && before[0] == *expected
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_line_is_read_once_through_every_kind_of_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("access.log");
        let open = || File::options().create(true).append(true).open(&path).unwrap();
        let mut followed = FollowedFile::new(path.clone());
        let mut read = || {
            let mut lines = Vec::new();
            followed.read(|line| lines.push(line.to_owned())).ok().map(|()| lines.join(" "))
        };
        assert_eq!(read(), None);
        let mut writer = open();
        write!(writer, "past\nunfinished").unwrap();
        assert_eq!(read().unwrap(), "");
        write!(writer, "\na\nb").unwrap();
        assert_eq!(read().unwrap(), "unfinished a");

        std::fs::rename(&path, folder.path().join("access.log.1")).unwrap();
        writeln!(writer, "c").unwrap();
        assert_eq!(read().unwrap(), "bc");
        assert_eq!(read(), None);
        let mut reopened = open();
        writeln!(reopened, "new").unwrap();
        writeln!(writer, "late").unwrap();
        assert_eq!(read().unwrap(), "late new");

        for line in ["x", "longer than before"] {
            reopened.set_len(0).unwrap();
            writeln!(reopened, "{line}").unwrap();
            assert_eq!(read().unwrap(), line);
        }
    }
}
