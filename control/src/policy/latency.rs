//! The SimuScale paper's rule: replicas × p95 ÷ threshold, every 5 s over the last 10 s.

use common::{
    Sketch,
    message::{Reason, Tuning},
    spec::PaperTuner,
};
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Advice, Needs, Proposal, Rule, Situation, whole_replicas},
    window::{Every, Recent},
};

const PERIOD_S: u32 = 5;
const LOOKBACK_S: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Latency {
    threshold_s: f64,
    seconds: Recent<Sketch>,
    evaluation: Every,
}

impl Latency {
    /// The tuner's settings are the coordinator's concern.
    pub(super) fn new(threshold_s: f64, _: Option<PaperTuner>) -> Self {
        Self { threshold_s, seconds: Recent::default(), evaluation: Every::default() }
    }
}

impl Rule for Latency {
    fn needs(&self) -> Needs {
        Needs { latencies: true, start_window: true, ..Needs::NONE }
    }

    fn tuning(&self) -> Option<Tuning> {
        Some(Tuning::Latency { threshold_s: self.threshold_s })
    }

    fn tune(&mut self, tuning: &Tuning) -> bool {
        let Tuning::Latency { threshold_s } = tuning else { return false };
        self.threshold_s = *threshold_s;
        true
    }

    fn propose(&mut self, now: &Situation<'_>, _: &Advice) -> Option<Proposal> {
        let mut second = now.seen.latency.clone();
        second.record_many(now.spec.timeout_s, now.seen.failed_rps.round() as u32);
        self.seconds.push(second, LOOKBACK_S);
        if !self.evaluation.is_due(PERIOD_S) {
            return None;
        }
        let mut window = Sketch::default();
        for second in self.seconds.newest_first() {
            window.merge(second);
        }
        match window.quantile_s(now.spec.objective.percentile / 100.0) {
            Some(latency_s) => {
                let ratio = (latency_s + now.spec.network_s) / self.threshold_s;
                // As in Kubernetes, only ready replicas multiply: those starting have not yet had their effect.
                let ready = now.current.saturating_sub(now.seen.replicas.starting);
                let wanted = whole_replicas(f64::from(ready) * ratio);
                Some(Proposal::new(
                    if ratio > 1.0 { wanted.max(now.current) } else { wanted },
                    Reason::Latency,
                ))
            }
            None => (now.seen.in_flight == 0.0).then_some(Proposal::new(0, Reason::Idle)),
        }
    }
}
