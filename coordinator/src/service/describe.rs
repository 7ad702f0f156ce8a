//! A service as the API shows it.

use common::{
    Sketch,
    message::{Condition, Decision, Judged, Reason, Sight, Step, Tuning},
    process,
};
use tuner::{Candidate, Cause};

use super::{PastRound, TrackedService, saved::ThresholdsChange};
use crate::health::{self, Health};
use crate::view::{
    AccountView, ChangeView, ClumpsView, Explained, Period, RoundView, RungView, STALE_AFTER_S,
    ServiceView, ThresholdsView,
};

const NEIGHBOURS_SHOWN: usize = 2;
/// A start takes a decision or two to show.
const DOWN_AFTER_DECISIONS: usize = 4;
const LOADING_NOTE: &str = "the coordinator is still reading its history, so its budget is unknown; if this lasts, check that disk";
const BEHIND_NOTE: &str = "the coordinator is still fetching decisions that it missed, so more of its budget may be spent; if this lasts, see `simuscale doctor` for refused publishes";

fn explained(name: &str, explanation: &str) -> Explained {
    Explained { name: name.to_owned(), explanation: explanation.to_owned() }
}

fn explained_cause(cause: Cause) -> Explained {
    explained(&format!("{cause:?}"), cause.explanation())
}

fn explained_reason(step: &Step) -> Explained {
    let reason = step.verdict.reason;
    if reason == Reason::Fits && step.observation.replicas.ready < step.verdict.replicas {
        return explained(reason.name(), "that many would fit the load, but not all are ready");
    }
    explained(reason.name(), reason.explanation())
}

/// By the ladder, which knows the objective and the balancer, and at least by the square-root staffing rule: the busy
/// replicas, and one standard deviation more. The policy's own wish is no guide at the maximum, since it grows with the backlog.
fn needed_replicas(decision: &Decision, rps: f64) -> Option<u32> {
    let Decision { step, spec, tuning, .. } = decision;
    let busy_slots = rps * step.capacity.service_s?;
    let by_rule = (busy_slots + busy_slots.sqrt()) / f64::from(step.capacity.slots);
    let by_ladder = match tuning {
        Some(Tuning::Ladder(ladder)) => ladder.rung_for(rps).replicas,
        _ => 0,
    };
    let is_capped = step.verdict.conditions.contains(&Condition::AtMaximum);
    is_capped.then(|| (by_rule.ceil() as u32).max(by_ladder).max(spec.max_replicas + 1))
}

fn rungs_around(tuning: &Tuning, replicas: u32) -> Vec<RungView> {
    let Tuning::Ladder(ladder) = tuning else { return Vec::new() };
    let in_use = ladder.rung_of(replicas);
    let lower = ladder.rungs.iter().rev().filter(|rung| rung.replicas < in_use.replicas);
    let mut rungs: Vec<_> = lower.take(NEIGHBOURS_SHOWN).copied().collect();
    rungs.reverse();
    let upwards =
        std::iter::successors(Some(in_use), |rung| Some(ladder.rung_of(rung.replicas + 1)));
    rungs.extend(upwards.take(NEIGHBOURS_SHOWN + 1));
    rungs.iter().map(|rung| RungView { text: rung.to_string(), in_use: *rung == in_use }).collect()
}

impl ThresholdsChange {
    fn view(&self) -> ChangeView {
        let chosen = self.round.chosen.tuning.cut_to(self.replicas);
        ChangeView {
            unix_s: self.unix_s,
            cause: explained_cause(self.round.cause),
            from: self.round.previous.cut_to(self.replicas).to_string(),
            to: chosen.to_string(),
            allowed_violation_pct: self.round.allowed_violation_pct,
            predicted: Candidate { tuning: chosen, ..self.round.chosen },
            observed: Period::of(&self.since),
            candidates: self.round.candidates.clone(),
            rolled_back_unix_s: self.rolled_back_unix_s,
        }
    }
}

impl TrackedService {
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.unacknowledged.is_none() && self.latest.overrides_version >= self.standing.version
    }

    pub(crate) fn account_view(&self) -> Option<AccountView> {
        let budget = self.latest.spec.objective.budget;
        self.journal.account.as_ref().map(|account| account.view(budget, process::unix_s()))
    }

    fn is_down(&self) -> bool {
        let Step { observation: seen, verdict, .. } = &self.latest.step;
        let without_any =
            self.recent.iter().rev().take_while(|recent| {
                recent.writes && recent.step.observation.replicas.alive() == 0
            });
        let has_none_coming = seen.failed_starts > 0
            || seen.replicas.unready > 0
            || (without_any.count() >= DOWN_AFTER_DECISIONS && seen.sight != Sight::Blind);
        verdict.replicas > 0
            && seen.replicas.ready == 0
            && seen.succeeded_rps == 0.0
            && has_none_coming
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
        let mut judged = Judged::default();
        for seen in sighted.clone() {
            latency.merge(&seen.latency);
            judged += seen.judged(spec);
        }
        let last_hour = Period::of(&self.journal.totals());
        let has_sight = step.observation.sight != Sight::Blind;
        let account = self.account_view();
        let left_of_last_hour = last_hour
            .violation_pct
            .map(|spent_pct| 100.0 - spent_pct / spec.objective.budget.max(1e-6));
        let clumping = self
            .twin
            .as_ref()
            .map(|twin| &twin.clumping)
            .filter(|clumping| !clumping.samples.is_empty());
        let rps = has_sight.then(|| sighted.clone().map(|seen| seen.rps).sum::<f64>() / seconds);
        let percentile_s = latency
            .quantile_s(spec.objective.percentile / 100.0)
            .filter(|_| has_sight)
            .map(|s| s + spec.network_s);
        let view = ServiceView {
            cluster: decision.cluster.clone(),
            service: decision.service.clone(),
            age_s,
            stale: age_s > STALE_AFTER_S,
            health: Health::default(),
            loading: self.journal.is_loading() || self.journal.is_behind(),
            down: self.is_down(),
            failing_now: has_sight && health::is_failing(spec.objective, judged, percentile_s),
            needed_replicas: rps.and_then(|rps| needed_replicas(decision, rps)),
            spec: spec.clone(),
            writes: decision.writes,
            rps,
            weightless_rps: sighted.clone().map(|seen| seen.weightless_rps).sum::<f64>() / seconds,
            refused_rps: sighted.clone().map(|seen| seen.refused_rps).sum::<f64>() / seconds,
            failed_rps: sighted.map(|seen| seen.failed_rps).sum::<f64>() / seconds,
            percentile_s,
            last_hour,
            budget_left_pct: account
                .map_or(left_of_last_hour, |account| account.budget_left_pct)
                .filter(|_| !self.journal.is_loading()),
            account,
            replicas: step.observation.replicas,
            desired_replicas: step.verdict.replicas,
            rollout: step.observation.rollout,
            proposed_replicas: step.verdict.proposed,
            reason: explained_reason(step),
            conditions: step
                .verdict
                .conditions
                .iter()
                .map(|raised| explained(raised.name(), raised.explanation()))
                .collect(),
            notes: decision
                .notes
                .iter()
                .cloned()
                .chain(self.journal.is_loading().then(|| LOADING_NOTE.to_owned()))
                .chain(self.journal.is_behind().then(|| BEHIND_NOTE.to_owned()))
                .collect(),
            in_flight: step.observation.in_flight,
            connections: step.observation.streams,
            capacity: step.capacity,
            outlook: step.outlook,
            clumps: clumping.map(|clumping| ClumpsView {
                share_pct: 100.0 * clumping.share,
                mean_requests: clumping.mean_requests(),
            }),
            thresholds: decision.tuning.clone().map(|tuning| ThresholdsView {
                version: decision.thresholds_version,
                text: tuning.cut_to(step.verdict.replicas).to_string(),
                rungs: rungs_around(&tuning, step.verdict.replicas),
                tuning,
                pinned: self.standing.pinned_tuning.is_some(),
                age_s: self.thresholds_since_s.map(|since_s| now_s - since_s),
            }),
            orders: self.standing.orders.clone(),
            acknowledged: self.is_acknowledged(),
            orders_unsaved: false,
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
        };
        ServiceView { health: Health::of(&view), ..view }
    }
}
