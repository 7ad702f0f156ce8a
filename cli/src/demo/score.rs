//! The demo's result, as its clients saw it.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Mutex, PoisonError},
};

use common::spec::Objective;
use demo::load::RequestOutcome;
use serde::Serialize;
use sim::{Measures, Tally};

use super::ticker::DecisionTotals;

/// No request outlives its time-out, so a window this old is complete.
const WINDOW_CLOSES_AFTER_S: u64 = 120;

pub(super) struct ClientScore {
    objective: Objective,
    counted: Mutex<Counted>,
}

#[derive(Default)]
struct Counted {
    tally: Tally,
    /// By second of arrival: requests, and those that succeeded in time.
    open_windows: BTreeMap<u64, (f64, f64)>,
}

#[derive(Serialize)]
pub(super) struct DemoSummary {
    requests: u64,
    duration_s: f64,
    budget_pct: f64,
    #[serde(flatten)]
    measures: Measures,
}

impl Counted {
    fn close_windows_before(&mut self, second: u64, objective: &Objective) {
        for (_, (arrivals, fast)) in self.open_windows.extract_if(..second, |_, _| true) {
            self.tally.add_window(Some(objective.is_violated(arrivals, fast)));
        }
    }
}

impl ClientScore {
    pub(super) fn new(objective: Objective) -> Self {
        Self { objective, counted: Mutex::default() }
    }

    pub(super) fn add(&self, outcome: RequestOutcome) {
        let mut counted = self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        counted.tally.add_request(outcome.latency_s, outcome.ok);
        let window = counted.open_windows.entry(outcome.arrival_s as u64).or_default();
        *window = (
            window.0 + 1.0,
            window.1 + f64::from(outcome.ok && outcome.latency_s <= self.objective.latency_s),
        );
        counted.close_windows_before(
            (outcome.arrival_s as u64).saturating_sub(WINDOW_CLOSES_AFTER_S),
            &self.objective,
        );
    }

    pub(super) fn summary(&self, totals: &DecisionTotals) -> DemoSummary {
        let mut counted = self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        counted.close_windows_before(u64::MAX, &self.objective);
        let measures = Measures {
            mean_replicas: totals.replica_s / totals.seconds.max(1e-9),
            peak_replicas: totals.peak_replicas,
            starts: totals.starts,
            threshold_updates: totals.threshold_updates,
            ..counted.tally.measures()
        };
        DemoSummary {
            requests: measures.requests,
            duration_s: totals.seconds,
            budget_pct: 100.0 * self.objective.budget,
            measures,
        }
    }
}

impl fmt::Display for DemoSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Measures {
            failed,
            p95_ms,
            violation_pct,
            mean_replicas,
            peak_replicas,
            starts,
            threshold_updates,
            ..
        } = self.measures;
        writeln!(
            f,
            "requests    {} in {:.0} s, {failed} failed, p95 {p95_ms:.0} ms",
            self.requests, self.duration_s
        )?;
        writeln!(
            f,
            "violations  {violation_pct:.1}% of seconds, against a budget of {}%",
            self.budget_pct
        )?;
        writeln!(
            f,
            "replicas    {mean_replicas:.1} on average, {peak_replicas} at the peak, {starts} started"
        )?;
        write!(f, "thresholds  {threshold_updates} updates from the coordinator")
    }
}
