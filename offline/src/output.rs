//! Tables, JSON, files and progress bars, alike in every command.

use std::{io::Write, path::Path, time::Duration};

use anyhow::Context;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// The first `labels` columns are text and the others figures.
pub(crate) fn table(
    header: &[&str],
    labels: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= labels {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Unlike `println!`, it does not panic when the reader of a pipe has gone.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Prints `document` if JSON is wanted, else `text`.
pub(crate) fn print_result(
    json: bool,
    document: &impl Serialize,
    text: &str,
) -> anyhow::Result<()> {
    if json { print(&serde_json::to_string_pretty(document)?) } else { print(text) }
}

pub(crate) fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Refuses an output that is the input, before anything is lost.
pub(crate) fn ensure_distinct<'a>(
    input: &Path,
    outputs: impl IntoIterator<Item = &'a Path>,
) -> anyhow::Result<()> {
    let Ok(input) = input.canonicalize() else { return Ok(()) };
    for output in outputs {
        let is_input = output.canonicalize().is_ok_and(|output| output == input);
        anyhow::ensure!(!is_input, "{} is the input, and would be overwritten", output.display());
    }
    Ok(())
}

/// Drawn on standard error if that is a terminal, and cleared when dropped.
pub(crate) fn progress(message: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}");
    let bar = ProgressBar::new(length).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// A length of time to the second, such as `2h 5m`.
pub(crate) fn span(seconds: f64) -> String {
    let length = jiff::SignedDuration::try_from(Duration::from_secs(seconds.round() as u64));
    format!("{:#}", length.unwrap_or_default())
}
