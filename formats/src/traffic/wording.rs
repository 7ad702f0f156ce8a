//! The phrases in which a reader says what it read.

use jiff::Timestamp;

/// Smaller times are seconds from a trace's start, not readings of a clock.
pub(super) const EARLIEST_UNIX_S: f64 = 1e8;
const SHOWN_ITEMS: usize = 20;
const SHOWN_LETTERS: usize = 100;

pub(super) fn moment(time_s: f64) -> String {
    match Timestamp::from_second(time_s as i64) {
        Ok(instant) if time_s >= EARLIEST_UNIX_S => instant.strftime("%F %T UTC").to_string(),
        _ => format!("second {}", time_s.floor()),
    }
}

/// A name or value from a file, fit to print.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", output::printable(&text.chars().take(SHOWN_LETTERS).collect::<String>()))
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN_ITEMS).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn times(field: &str, marks_end: bool) -> String {
    format!("Times: {field}, each request's {}.", if marks_end { "end" } else { "start" })
}
