//! What commands show and write: tables, lengths of time, JSON, files and progress bars.

mod progress;

use std::{io::Write, path::Path, time::Duration};

use anyhow::Context;
use comfy_table::{CellAlignment, Table, presets};
pub use indicatif::ProgressBar;
pub use progress::{long_progress, progress};
use serde::Serialize;

/// A table whose columns are all text.
pub fn text_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    table(header, header.len(), rows)
}

/// The first `labels` columns are text, and the others are figures, aligned to the right.
pub fn table(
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

/// Text from a file or the network, without the control characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Unlike `println!`, it does not panic when the reader of a pipe has gone.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Prints `document` if JSON is wanted, else `text`.
pub fn print_result(json: bool, document: &impl Serialize, text: &str) -> anyhow::Result<()> {
    if json { print(&serde_json::to_string_pretty(document)?) } else { print(text.trim_end()) }
}

/// As [`print_result`], with the JSON on one line, which scripts may take as the output's last.
pub fn print_line_result(json: bool, document: &impl Serialize, text: &str) -> anyhow::Result<()> {
    if json { print(&serde_json::to_string(document)?) } else { print(text.trim_end()) }
}

pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Refuses an output that is the input, before anything is lost.
pub fn ensure_distinct<'a>(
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

/// A length of time to the second, such as `2h 5m`.
pub fn span(seconds: f64) -> String {
    let length = jiff::SignedDuration::try_from(Duration::from_secs(seconds.round() as u64));
    format!("{:#}", length.unwrap_or_default())
}

/// A length of time in one unit, such as `5 min`, for ages that need no precision.
pub fn rough_span(seconds: f64) -> String {
    match seconds.max(0.0) {
        s if s < 120.0 => format!("{s:.0} s"),
        s if s < 7_200.0 => format!("{:.0} min", s / 60.0),
        s => format!("{:.1} h", s / 3_600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stand_left_and_figures_right() {
        let rows = [["auto", "7.5"], ["fixed:12", "12.0"]].map(|row| row.map(String::from).into());
        assert_eq!(
            table(&["policy", "replicas"], 1, rows),
            "policy    replicas\nauto           7.5\nfixed:12      12.0"
        );
    }

    #[test]
    fn a_span_is_exact_or_rough() {
        assert_eq!([span(7_500.0), rough_span(7_500.0)], ["2h 5m", "2.1 h"]);
    }
}
