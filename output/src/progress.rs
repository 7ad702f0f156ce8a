//! How far a command has got, on standard error.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const FIRST_LINE_AFTER: Duration = Duration::from_millis(800);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Drawn on standard error if that is a terminal, and cleared when dropped.
pub fn progress(message: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}");
    let bar = ProgressBar::new(length).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// As [`progress`], for work that can take minutes. A pipe or a file gets a line now and then.
pub fn long_progress(message: &'static str, length: u64) -> ProgressBar {
    let bar = progress(message, length);
    if !std::io::stderr().is_terminal() {
        let watched = bar.downgrade();
        std::thread::spawn(move || {
            std::thread::sleep(FIRST_LINE_AFTER);
            while let Some(line) = watched
                .upgrade()
                .filter(|bar| !bar.is_finished())
                .map(|bar| line(message, bar.position(), bar.length().unwrap_or(0), bar.elapsed()))
            {
                if writeln!(std::io::stderr(), "{line}").is_err() {
                    return;
                }
                std::thread::sleep(LINE_INTERVAL);
            }
        });
    }
    bar
}

fn line(message: &str, done: u64, length: u64, elapsed: Duration) -> String {
    if done == 0 {
        return format!("{message}: 0%");
    }
    let share = done as f64 / length.max(done) as f64;
    let left_s = elapsed.as_secs_f64() * (1.0 - share) / share;
    format!("{message}: {:.0}%, about {} left", (100.0 * share).floor(), crate::rough_span(left_s))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_estimates_the_time_left_from_the_pace_so_far() {
        let after_a_minute = |done| line("Simulating", done, 400, Duration::from_secs(60));
        assert_eq!(after_a_minute(100), "Simulating: 25%, about 3 min left");
        assert_eq!(after_a_minute(0), "Simulating: 0%");
        assert_eq!(after_a_minute(500), "Simulating: 100%, about 0 s left");
    }
}
