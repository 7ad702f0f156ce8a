//! A service as the API shows it.

use common::{Sketch, message::Sight};
use tuner::Cause;

use super::{PastRound, TrackedService, saved::ThresholdsChange};
use crate::view::{
    ChangeView, Explained, Period, RoundView, STALE_AFTER_S, ServiceView, ThresholdsView,
};

fn explained(name: &str, explanation: &str) -> Explained {
    Explained { name: name.to_owned(), explanation: explanation.to_owned() }
}

fn explained_cause(cause: Cause) -> Explained {
    explained(&format!("{cause:?}"), cause.explanation())
}

impl ThresholdsChange {
    fn view(&self) -> ChangeView {
        ChangeView {
            unix_s: self.unix_s,
            cause: explained_cause(self.round.cause),
            from: self.round.previous.to_string(),
            to: self.round.chosen.tuning.to_string(),
            allowed_violation_pct: self.round.allowed_violation_pct,
            predicted: self.round.chosen.clone(),
            observed: Period::of(&self.since),
            candidates: self.round.candidates.clone(),
        }
    }
}

impl TrackedService {
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.unacknowledged.is_none() && self.latest.overrides_version >= self.standing.version
    }

    pub(crate) fn view(&self, now_s: f64, with_last_change: bool) -> ServiceView {
        let (decision, age_s) = (&self.latest, now_s - self.heard_s);
        let (spec, step) = (&decision.spec, &decision.step);
        let sighted = self
            .recent
            .iter()
            .map(|recent| &recent.step.observation)
            .filter(|seen| seen.sight != Sight::Blind);
        let (mut latency, seconds) = (Sketch::default(), sighted.clone().count().max(1) as f64);
        for seen in sighted.clone() {
            latency.merge(&seen.latency);
        }
        let last_hour = Period::of(&self.journal.totals());
        let has_sight = step.observation.sight != Sight::Blind;
        ServiceView {
            cluster: decision.cluster.clone(),
            service: decision.service.clone(),
            age_s,
            stale: age_s > STALE_AFTER_S,
            spec: spec.clone(),
            writes: decision.writes,
            rps: has_sight.then(|| sighted.clone().map(|seen| seen.rps).sum::<f64>() / seconds),
            failed_rps: sighted.map(|seen| seen.failed_rps).sum::<f64>() / seconds,
            percentile_s: latency
                .quantile_s(spec.objective.percentile / 100.0)
                .filter(|_| has_sight)
                .map(|s| s + spec.network_s),
            last_hour,
            budget_left_pct: last_hour
                .violation_pct
                .map(|spent_pct| 100.0 - spent_pct / spec.objective.budget.max(1e-6)),
            replicas: step.observation.replicas,
            desired_replicas: step.verdict.replicas,
            proposed_replicas: step.verdict.proposed,
            reason: explained(step.verdict.reason.name(), step.verdict.reason.explanation()),
            conditions: step
                .verdict
                .conditions
                .iter()
                .map(|raised| explained(raised.name(), raised.explanation()))
                .collect(),
            notes: decision.notes.clone(),
            in_flight: step.observation.in_flight,
            capacity: step.capacity,
            outlook: step.outlook,
            thresholds: decision.tuning.clone().map(|tuning| ThresholdsView {
                version: decision.thresholds_version,
                text: tuning.to_string(),
                tuning,
                pinned: self.standing.pinned_tuning.is_some(),
                age_s: self.thresholds_since_s.map(|since_s| now_s - since_s),
            }),
            orders: self.standing.orders.clone(),
            acknowledged: self.is_acknowledged(),
            last_scale: self.journal.last_scale.clone(),
            last_round: self.last_round.as_ref().map(|PastRound { at_s, round }| RoundView {
                age_s: now_s - at_s,
                cause: explained_cause(round.cause),
                twin: round.twin,
            }),
            last_change: self
                .last_change
                .as_ref()
                .filter(|_| with_last_change)
                .map(ThresholdsChange::view),
        }
    }
}
