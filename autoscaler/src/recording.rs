//! A recording of the controllers' inputs and decisions, as JSON lines, and its replay.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
    sync::mpsc::{SyncSender, sync_channel},
    thread::JoinHandle,
};

use anyhow::{Context, bail, ensure};
use common::{Name, spec::ServiceSpec};
use control::{Controller, Input, Outcome};
use serde::{Deserialize, Serialize};

/// Version 2 added the input `forecast`.
const RECORDING_VERSION: u32 = 2;
const MAX_RECORDING_BYTES: usize = 1 << 30;
const MAX_LINE_BYTES: u64 = 16 << 20;
const QUEUE_ENTRIES: usize = 16_384;

#[derive(Serialize, Deserialize)]
struct Header {
    recording_version: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RecordedLine {
    pub(crate) now_s: f64,
    pub(crate) service: Name,
    pub(crate) event: RecordedEvent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RecordedEvent {
    Begin { spec: ServiceSpec, initial: u32 },
    Input { input: Input, outcome: Option<Box<Outcome>> },
}

pub(crate) struct Recorder {
    writer: Option<(SyncSender<RecordedLine>, JoinHandle<()>)>,
}

impl Recorder {
    /// Appends, so that a restart keeps the run before it.
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        let open = || File::options().create(true).append(true).open(path);
        let mut file = open()
            .with_context(|| format!("autoscaler.record: cannot write {}", path.display()))?;
        let mut size_bytes = file.metadata()?.len() as usize;
        // The line break ends a line that a kill cut short.
        writeln!(
            file,
            "\n{}",
            serde_json::to_string(&Header { recording_version: RECORDING_VERSION })?
        )?;
        let (sender, entries) = sync_channel::<RecordedLine>(QUEUE_ENTRIES);
        let thread = std::thread::spawn(move || {
            for line in entries.iter().map_while(|entry| serde_json::to_string(&entry).ok()) {
                size_bytes += line.len() + 1;
                if size_bytes > MAX_RECORDING_BYTES
                    || file.write_all((line + "\n").as_bytes()).is_err()
                {
                    break;
                }
            }
        });
        Ok(Self { writer: Some((sender, thread)) })
    }

    /// False once an entry is lost: a recording with a hole would not replay, so it has to end.
    pub(crate) fn record(&self, entry: RecordedLine) -> bool {
        let is_taken = self.writer.as_ref().is_some_and(|(queue, _)| queue.try_send(entry).is_ok());
        if !is_taken {
            tracing::warn!(
                "the recording has ended: it has reached 1 GiB, or the disk is full or too slow"
            );
        }
        is_taken
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub decisions: u64,
    /// Those of them that changed the count.
    pub changes: u64,
    pub differences: u64,
    pub first_difference: Option<String>,
}

/// Feeds a recording's inputs to new controllers, and compares their decisions with the recorded ones.
pub fn replay(path: &Path) -> anyhow::Result<Replayed> {
    let mut file = BufReader::new(
        File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
    );
    let (mut controllers, mut replayed) = (BTreeMap::new(), Replayed::default());
    // A kill may cut a line short, but then a header or the end of the file follows.
    let (mut line, mut cut_short, mut has_header) = (String::new(), None, false);
    for number in 1.. {
        line.clear();
        if (&mut file).take(MAX_LINE_BYTES).read_line(&mut line)? == 0 {
            break;
        }
        if line.trim().is_empty() {
            continue;
        }
        if let Ok(Header { recording_version }) = serde_json::from_str(&line) {
            ensure!(
                recording_version <= RECORDING_VERSION,
                "recording version {recording_version} needs a newer SimuScale"
            );
            (cut_short, has_header) = (None, true);
            continue;
        }
        ensure!(
            has_header,
            "{} is not a recording; make one with autoscaler.record",
            path.display()
        );
        if let Some(problem) = cut_short.take() {
            bail!("{}: {problem}", path.display());
        }
        match serde_json::from_str(&line) {
            Ok(entry) => {
                replayed.apply(&mut controllers, entry).with_context(|| format!("line {number}"))?
            }
            Err(error) => cut_short = Some(format!("line {number}: {error}")),
        }
    }
    ensure!(has_header, "{} is empty", path.display());
    Ok(replayed)
}

impl Replayed {
    fn apply(
        &mut self,
        controllers: &mut BTreeMap<Name, Controller>,
        entry: RecordedLine,
    ) -> anyhow::Result<()> {
        let RecordedLine { now_s, service, event } = entry;
        let (input, recorded) = match event {
            RecordedEvent::Input { input, outcome } => (input, outcome.map(|outcome| *outcome)),
            RecordedEvent::Begin { spec, initial } => {
                spec.validate().map_err(anyhow::Error::msg)?;
                controllers.insert(service, Controller::new(now_s, spec, initial));
                return Ok(());
            }
        };
        let controller =
            controllers.get_mut(&service).with_context(|| format!("{service} has not begun"))?;
        let outcome = controller.handle(now_s, &input).ok().flatten();
        let verdict = |outcome: &Option<Outcome>| {
            outcome.as_ref().map(|outcome| outcome.step.verdict.clone())
        };
        self.decisions += u64::from(recorded.is_some());
        self.changes += u64::from(
            verdict(&recorded).is_some_and(|verdict| verdict.replicas != verdict.previous),
        );
        // What was observed is left out, since an older recording lacks some of its figures.
        let writes = |outcome: &Option<Outcome>| outcome.as_ref().map(|outcome| outcome.writes);
        if (verdict(&outcome), writes(&outcome)) != (verdict(&recorded), writes(&recorded)) {
            self.differences += 1;
            let describe = || {
                format!(
                    "{service} at {now_s:.1} s: recorded {:?}, replayed {:?}",
                    verdict(&recorded),
                    verdict(&outcome)
                )
            };
            self.first_difference.get_or_insert_with(describe);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/recording-v1.jsonl");

    #[test]
    fn each_version_opens_whole_and_replays_as_recorded() {
        for sample in [SAMPLE, &SAMPLE.replace("-v1.jsonl", "-v2.jsonl")] {
            let text = std::fs::read_to_string(sample).unwrap();
            assert!(
                text.lines().skip(1).all(|line| serde_json::from_str::<RecordedLine>(line).is_ok())
            );
            let replayed = replay(Path::new(sample)).unwrap();
            assert_eq!(replayed.decisions, text.matches("\"tick\"").count() as u64);
            assert_eq!((replayed.differences, replayed.first_difference), (0, None));
        }
    }

    #[test]
    fn a_decision_that_was_tampered_with_is_reported() {
        let text = std::fs::read_to_string(SAMPLE).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text.replacen("\"replicas\":12", "\"replicas\":13", 1)).unwrap();
        let replayed = replay(file.path()).unwrap();
        assert_eq!((replayed.differences, replayed.changes), (1, 1));
        let report = replayed.first_difference.unwrap();
        let (recorded, again) = report.split_once("replayed").unwrap();
        assert!(
            recorded.starts_with("api at 0.7 s") && recorded.contains("replicas: 13"),
            "{report}"
        );
        assert!(again.contains("replicas: 12"), "{report}");
    }
}
