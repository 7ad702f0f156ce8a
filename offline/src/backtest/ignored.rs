//! `--ignore`: which of a log's requests are load without being judged.

use anyhow::{Context, ensure};

use super::Args;
use crate::traffic::{self, Recording};

/// Reads the traffic, and says what the ignored paths come to.
pub(super) fn read(args: &Args) -> anyhow::Result<Recording> {
    let (mut reading, patterns) = (args.traffic_args.clone(), &args.service_args.ignore);
    reading.log.ignore.clone_from(patterns);
    let mut recording = Recording::read_all(&args.traffic, &reading, args.service_args.seed)?;
    if patterns.is_empty() {
        return Ok(recording);
    }
    let source = traffic::name_of(&args.traffic);
    let ignored = recording.ignored.as_ref().with_context(|| {
        format!("--ignore: {source} has no paths; give an access log, or a table with a column named path")
    })?;
    let count = ignored.marks.iter().filter(|is_ignored| **is_ignored).count();
    ensure!(count < ignored.marks.len(), "--ignore: it leaves no request of {source} to judge");
    let (paths, pct) = (patterns.join(" "), 100.0 * count as f64 / ignored.marks.len() as f64);
    if count == 0 {
        recording.notes.push(format!("No request goes to {paths}, so --ignore changes nothing."));
    } else {
        recording.statement.push(format!(
            "Ignored: {paths}, which is {pct:.1}% of the requests. They are load, but are in none of the counts and latencies below."
        ));
    }
    Ok(recording)
}
