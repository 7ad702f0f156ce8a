//! The demo's result, as its clients saw it.

use std::{
    fmt,
    sync::{Mutex, PoisonError},
};

use common::{spec::ServiceSpec, units::Share};
use demo::load::RequestOutcome;
use serde::Serialize;
use sim::{Measures, Scorekeeper};

use super::ticker::DecisionTotals;

pub(super) struct ClientScore {
    spec: ServiceSpec,
    score: Mutex<Scorekeeper>,
}

#[derive(Serialize)]
pub(super) struct DemoSummary {
    requests: u64,
    duration_s: f64,
    budget_pct: f64,
    counts_requests: bool,
    #[serde(flatten)]
    measures: Measures,
}

impl ClientScore {
    pub(super) fn new(spec: ServiceSpec) -> Self {
        Self { score: Mutex::new(Scorekeeper::new(&spec)), spec }
    }

    pub(super) fn add(&self, outcome: RequestOutcome) {
        let mut score = self.score.lock().unwrap_or_else(PoisonError::into_inner);
        score.begin(outcome.arrival_s, 1);
        score.end(outcome.arrival_s, outcome.latency_s, outcome.ok);
    }

    pub(super) fn summary(&self, totals: &DecisionTotals) -> DemoSummary {
        // Requests are counted as they end, so no second is complete before the run is.
        let mut score = self.score.lock().unwrap_or_else(PoisonError::into_inner).clone();
        score.judge_ended_windows();
        let measures = Measures {
            mean_replicas: totals.replica_s / totals.seconds.max(1e-9),
            peak_replicas: totals.peak_replicas,
            starts: totals.starts,
            threshold_updates: totals.threshold_updates,
            ..score.measures()
        };
        DemoSummary {
            requests: measures.requests,
            duration_s: totals.seconds,
            budget_pct: 100.0 * self.spec.objective.budget,
            counts_requests: self.spec.counts_requests(),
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
            slow_pct,
            budget_spent,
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
        let budget = Share(self.budget_pct / 100.0);
        if self.counts_requests {
            writeln!(
                f,
                "slow        {slow_pct:.2}% of requests, which is {budget_spent:.2} of the budget of {budget}"
            )?;
        } else {
            writeln!(
                f,
                "violations  {violation_pct:.1}% of seconds, against a budget of {budget}"
            )?;
        }
        writeln!(
            f,
            "replicas    {mean_replicas:.1} on average, {peak_replicas} at the peak, {starts} started"
        )?;
        write!(f, "thresholds  {threshold_updates} updates from the coordinator")
    }
}
