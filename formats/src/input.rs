//! Files as people have them: compressed or not, in any common spelling, with some bad lines.

mod clock;
mod json_lines;
mod number;
mod table;

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader, Cursor, Read},
};

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub(crate) use clock::Clock;
pub use number::Unit;
pub(crate) use number::field_name;
pub use table::{Layout, Table};

/// How much of a file is looked at to tell its format.
const HEAD_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_INPUT_BYTES: u64 = 256 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How bzip2, xz and Zstandard begin.
const OTHER_MAGIC: [&[u8]; 3] = [b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd"];
const SHOWN_SKIPS: usize = 3;

/// Text that is read once, from start to end.
pub struct InputFile {
    /// Its beginning, which `reader` gives again.
    pub head: String,
    reader: Box<dyn Read>,
}

fn peek(mut reader: Box<dyn Read>, bytes: u64) -> std::io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(bytes).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

impl InputFile {
    /// `-` is standard input.
    pub fn open(source: &str) -> anyhow::Result<Self> {
        if source == "-" {
            return Self::new(Box::new(std::io::stdin()));
        }
        let file = File::open(source).context("cannot open it")?;
        let bytes = file.metadata()?.len();
        ensure!(bytes <= MAX_INPUT_BYTES, "it is larger than the limit of 256 GiB");
        Self::new(Box::new(output::progress("Reading", bytes).wrap_read(file)))
    }

    pub fn new(reader: Box<dyn Read>) -> anyhow::Result<Self> {
        let (magic, mut reader) = peek(reader, 4)?;
        ensure!(
            !OTHER_MAGIC.contains(&&magic[..]),
            "it is compressed, but not with gzip: unpack it, or pipe it in and name it -"
        );
        if magic.starts_with(&GZIP_MAGIC) {
            reader = Box::new(MultiGzDecoder::new(reader));
        }
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(reader);
        let (head, reader) = peek(Box::new(text), HEAD_BYTES)?;
        let head = String::from_utf8_lossy(&head).into_owned();
        ensure!(!head.trim().is_empty(), NoContent("it is empty"));
        ensure!(
            !head.starts_with("PK\u{3}\u{4}"),
            "it is a zip archive or a workbook: unpack it, or save it as CSV"
        );
        Ok(Self { head, reader })
    }

    /// Puts each object of a JSON array or of indented JSON on a line of its own. Other text stays as it is.
    pub(crate) fn with_json_as_lines(self) -> anyhow::Result<Self> {
        if !json_lines::is_document(&self.head) {
            return Ok(self);
        }
        let (head, reader) = peek(Box::new(json_lines::JsonLines::new(self.reader)), HEAD_BYTES)?;
        Ok(Self { head: String::from_utf8_lossy(&head).into_owned(), reader })
    }

    /// The whole text of a document that is at most `limit_mib` long.
    pub fn into_text(self, limit_mib: u64) -> anyhow::Result<String> {
        let (mut bytes, limit) = (Vec::new(), limit_mib << 20);
        self.reader.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {limit_mib} MiB");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Calls `read` with each line that is not empty.
    pub fn each_line(
        self,
        mut read: impl FnMut(&str) -> Result<(), Fault>,
    ) -> anyhow::Result<Skipped> {
        let line_end =
            if self.head.contains('\n') || !self.head.contains('\r') { b'\n' } else { b'\r' };
        let (mut reader, mut skipped) = (BufReader::new(self.reader), Skipped::default());
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            match reader.by_ref().take(MAX_LINE_BYTES).read_until(line_end, &mut bytes)? as u64 {
                0 => break,
                MAX_LINE_BYTES => bail!("line {number} is longer than the limit of 1 MiB"),
                _ => {}
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim();
            if !line.is_empty() {
                skipped.note(number, read(line), || line.to_owned())?;
            }
        }
        skipped.checked()
    }
}

/// A file with nothing to read, which is no fault in one of several rotated logs.
#[derive(Debug)]
pub(crate) struct NoContent(pub(crate) &'static str);

impl fmt::Display for NoContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Why a line was not used.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Skip(&'static str),
    /// Other output that shares the file, which may well be most of it.
    Foreign(&'static str),
    /// Going on would mean guessing, or passing a limit.
    Stop(String),
}

/// The lines that could not be read.
#[derive(Debug, Default)]
pub struct Skipped {
    pub count: u64,
    foreign: u64,
    used: u64,
    examples: Vec<String>,
}

impl Skipped {
    fn note(
        &mut self,
        line: u64,
        result: Result<(), Fault>,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        match result {
            Ok(()) => self.used += 1,
            Err(Fault::Stop(cause)) => bail!("line {line}: {cause}"),
            Err(ref fault @ (Fault::Skip(cause) | Fault::Foreign(cause))) => {
                self.count += 1;
                self.foreign += u64::from(matches!(fault, Fault::Foreign(_)));
                if self.examples.len() < SHOWN_SKIPS {
                    let start: String = text().chars().take(80).collect();
                    self.examples.push(format!("line {line} {cause}: {start:?}"));
                }
            }
        }
        Ok(())
    }

    /// What is left of a mostly unreadable file says little about it.
    fn checked(self) -> anyhow::Result<Self> {
        ensure!(self.count - self.foreign <= self.used, "most of it cannot be read. {self}");
        Ok(self)
    }

    pub fn message(&self) -> Option<String> {
        (self.count > 0).then(|| self.to_string())
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Skipped {} of {} lines:", self.count, self.count + self.used)?;
        self.examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
    }
}
