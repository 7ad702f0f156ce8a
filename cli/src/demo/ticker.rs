//! Shows the demo's decisions as they happen, and adds them up.

use std::{fmt::Arguments, io::Write, time::Instant};

use common::{
    bus::{Bus, Subscription},
    config::Config,
    message::Decision,
};

const LINE_EVERY: u64 = 2;
const MAX_BAR: usize = 40;

#[derive(Default)]
pub(super) struct DecisionTotals {
    pub(super) seconds: f64,
    pub(super) replica_s: f64,
    pub(super) peak_replicas: u32,
    pub(super) starts: u64,
    pub(super) threshold_updates: u32,
}

pub(super) struct Ticker {
    bus: Bus,
    decisions: Subscription,
    uses_stderr: bool,
    last: Option<Decision>,
    pub(super) totals: DecisionTotals,
}

impl Ticker {
    pub(super) fn new(bus: &Bus, config: &Config, uses_stderr: bool) -> Self {
        let decisions = bus.subscribe([format!("simuscale.decision.{}.service.*", config.cluster)]);
        Self {
            bus: bus.clone(),
            decisions,
            uses_stderr,
            last: None,
            totals: DecisionTotals::default(),
        }
    }

    /// A closed pipe must not end the demo before it has stopped its replicas.
    pub(super) fn say(&self, line: Arguments<'_>) {
        let _ = if self.uses_stderr {
            writeln!(std::io::stderr(), "{line}")
        } else {
            writeln!(std::io::stdout(), "{line}")
        };
    }

    async fn next(&mut self) -> Option<Decision> {
        loop {
            if let Some(decision) = self.bus.decode(&self.decisions.recv().await?) {
                return Some(decision);
            }
        }
    }

    pub(super) async fn until_ready(&mut self) {
        while let Some(decision) = self.next().await {
            let step = &self.last.insert(decision).step;
            if step.observation.replicas.ready >= step.verdict.replicas.max(1) {
                return;
            }
        }
    }

    pub(super) async fn follow(&mut self) {
        let percentile = self
            .last
            .as_ref()
            .map_or(String::new(), |last| format!("p{}", last.spec.objective.percentile));
        self.say(format_args!("  time      load {percentile:>9}  replicas"));
        let began = Instant::now();
        while let Some(decision) = self.next().await {
            let Some(before) = self.last.replace(decision.clone()) else { continue };
            let (elapsed_s, verdict, totals) =
                (began.elapsed().as_secs_f64(), &decision.step.verdict, &mut self.totals);
            // The count at a second's end, draining replicas included, stands for that second.
            let replicas = decision.step.observation.replicas.total();
            totals.replica_s += f64::from(replicas)
                * (elapsed_s - std::mem::replace(&mut totals.seconds, elapsed_s));
            totals.peak_replicas = totals.peak_replicas.max(replicas);
            totals.starts += u64::from(verdict.replicas.saturating_sub(verdict.previous));
            if let (true, Some(from), Some(to)) = (
                decision.thresholds_version != before.thresholds_version,
                before.tuning,
                &decision.tuning,
            ) {
                totals.threshold_updates += 1;
                let (from, to) = (from.cut_to(verdict.replicas), to.cut_to(verdict.replicas));
                self.say(format_args!(
                    "{elapsed_s:5.0}s  thresholds v{}: {from} → {to}",
                    decision.thresholds_version
                ));
            }
            if verdict.replicas != verdict.previous
                || decision.stamp.sequence.is_multiple_of(LINE_EVERY)
            {
                self.show(elapsed_s, &decision);
            }
        }
    }

    fn show(&self, elapsed_s: f64, decision: &Decision) {
        let (digest, limit_s) = (decision.digest(), decision.spec.objective.latency_s);
        let latency = digest.percentile_s.map_or("– ".to_owned(), |s| {
            format!("{:.0} ms{}", s * 1e3, if s > limit_s { "!" } else { " " })
        });
        let (ready, replicas) = (digest.counts.ready as usize, digest.verdict.replicas as usize);
        let bar: String =
            (0..replicas.min(MAX_BAR)).map(|index| if index < ready { '█' } else { '░' }).collect();
        let change = i64::from(digest.verdict.replicas) - i64::from(digest.verdict.previous);
        let why = if change == 0 {
            String::new()
        } else {
            format!(" {change:+} {}", digest.verdict.reason.name().to_lowercase())
        };
        self.say(format_args!(
            "{elapsed_s:5.0}s {:7.0}/s {latency:>10} {replicas:3} {bar}{why}",
            digest.rps.unwrap_or(0.0)
        ));
    }
}
