//! When to plan again, with which hold, and whether the result is worth sending.

use common::{
    message::{DemandTuning, Ladder, Rung, Step, Tuning},
    spec::ServiceSpec,
};
use control::headroom_of;
use twin::Twin;

use super::{
    hold::{Hold, Holds, MARGIN_DEVIATIONS, units_at},
    plan::{Plan, Planner},
    table::CapacityTable,
};
use crate::{Candidate, Cause};

// Fitted on the two benchmark suites, and on drawn settings.
/// A hold's score is `ln(replicas) + CALM_WORTH × ln(turnover) + MISS_WORTH × ln(bad share)`.
/// The last term evens out what plans with whole replicas leave of the budget.
const CALM_WORTH: f64 = 0.004;
const MISS_WORTH: f64 = 0.05;
/// In starts for each replica and hour. Less than this is calm enough.
const LEAST_TURNOVER: f64 = 0.05;
/// Another hold must score better by this much, and is not judged on fewer of its lengths or seconds.
const LEAST_GAIN: f64 = 0.003;
const LEAST_HOLDS_SEEN: f64 = 5.0;
const LEAST_SEEN_S: f64 = 600.0;
/// Of the time after which the budget affords a start of misses.
const YOUNG_HOLD_SHARE: f64 = 0.05;
const MAX_YOUNG_HOLD_S: f64 = 300.0;
/// Below this budget, a start that has not been timed is taken to last so long.
const TIGHT_BUDGET: f64 = 0.02;
const FEARED_STARTUP_S: f64 = 40.0;
/// A stopped replica costs until its longest request has ended, so a hold is at least this many service times.
const HELD_SERVICE_TIMES: f64 = 6.0;
/// An overload counts for this much of its length ÷ the budget saved, up to a limit. It outlasts the start
/// by its backlog, and the budget of the coming hour counts as saved.
const AVERSION: f64 = 0.5;
const MAX_AVERSION: f64 = 10.0;
const BACKLOG_S: f64 = 10.0;
const EARNING_AHEAD_S: f64 = 3_600.0;

/// A ladder is worked out again after this share of the tuner's age, but at least this often, and
/// whenever what is allowed has moved by this logarithm.
const PLAN_AFTER_AGE_SHARE: f64 = 0.02;
const PLAN_AFTER_S: f64 = 180.0;
const PLAN_AFTER_CHANGE: f64 = 0.15;
const PLANS_PER_COMPARISON: f64 = 5.0;
/// The most that the price's logarithm falls in one plan, so that savings come in steps.
const MAX_PRICE_FALL: f64 = 0.7;
/// As logarithms, the least changes that are worth a new version.
const LEAST_RUNG_CHANGE: f64 = 0.012;
const LEAST_SERVICE_TIME_CHANGE: f64 = 0.04;
const LEAST_HEADROOM_CHANGE: f64 = 0.08;

/// What a plan is made from.
pub(super) struct Basis<'a> {
    pub(super) spec: &'a ServiceSpec,
    pub(super) twin: &'a Twin,
    pub(super) table: &'a CapacityTable,
    pub(super) holds: &'a Holds,
    pub(super) latest: &'a Step,
    pub(super) allowed_share: f64,
    pub(super) correction: f64,
    /// False for an autoscaler of a release that knows only headroom.
    pub(super) takes_ladder: bool,
}

#[derive(Default)]
pub(super) struct Choice {
    pub(super) hold: Hold,
    /// The holds last compared, each with only the rung then in use.
    pub(super) candidates: Vec<Candidate>,
    planned: Option<Planned>,
    compared_at_s: f64,
}

struct Planned {
    at_s: f64,
    /// What was allowed, in the table's own terms.
    target_share: f64,
    log_price: f64,
    chosen: Candidate,
}

impl Choice {
    pub(super) fn chosen(&self) -> Option<&Candidate> {
        self.planned.as_ref().map(|planned| &planned.chosen)
    }

    /// For when the twin has changed.
    pub(super) fn expire(&mut self) {
        self.planned.iter_mut().for_each(|planned| planned.at_s = f64::MIN);
    }

    pub(super) fn plan_if_due(&mut self, basis: &Basis<'_>) {
        let age_s = basis.holds.age_s;
        let pause_s = (PLAN_AFTER_AGE_SHARE * age_s).min(PLAN_AFTER_S);
        let target_share = basis.allowed_share / basis.correction;
        let mut hold = self.hold.at_least(basis.least_hold_s());
        let is_fresh = |planned: &Planned| {
            age_s - planned.at_s < pause_s
                && (target_share / planned.target_share).ln().abs() < PLAN_AFTER_CHANGE
        };
        if hold == self.hold && self.planned.as_ref().is_some_and(is_fresh) {
            return;
        }
        if age_s - self.compared_at_s >= PLANS_PER_COMPARISON * pause_s {
            self.compared_at_s = age_s;
            hold = self.best_near(hold, basis);
        }
        let planner = basis.planner(hold);
        let last = self.planned.as_ref().filter(|_| hold == self.hold);
        let plan =
            planner.solve(basis.allowed_share, last.map(|last| last.log_price - MAX_PRICE_FALL));
        let chosen = basis.candidate(hold, &planner, &plan);
        self.planned =
            Some(Planned { at_s: age_s, target_share, log_price: plan.log_price, chosen });
        self.hold = hold;
    }

    fn best_near(&mut self, present: Hold, basis: &Basis<'_>) -> Hold {
        let is_seen = |hold: &Hold| {
            basis.holds.age_s >= (LEAST_HOLDS_SEEN * hold.seconds()).max(LEAST_SEEN_S)
        };
        // The budget and not the account, so that a passing debt does not change the hold.
        let budget = basis.spec.objective.budget.max(1e-7);
        self.candidates.clear();
        let mut best = (f64::INFINITY, present);
        for hold in
            [present].into_iter().chain(present.neighbours(basis.least_hold_s()).filter(is_seen))
        {
            let planner = basis.planner(hold);
            let plan = planner.solve(budget, None);
            let turnover = planner.starts_per_hour(&plan) / plan.mean_replicas;
            let score = planner.replicas_per_rps(&plan).ln()
                + CALM_WORTH * (turnover + LEAST_TURNOVER).ln()
                + MISS_WORTH * (plan.bad_share / budget).max(0.5).ln()
                + if hold == present { 0.0 } else { LEAST_GAIN };
            if score < best.0 {
                best = (score, hold);
            }
            let mut candidate = basis.candidate(hold, &planner, &plan);
            if let Tuning::Ladder(ladder) = &mut candidate.tuning {
                ladder.rungs = vec![ladder.rung_for(basis.holds.of(hold).held_rps)];
            }
            self.candidates.push(candidate);
        }
        best.1
    }
}

impl Basis<'_> {
    /// A replica that is stopped sooner than another could start is soon missed. And until the budget has
    /// had time to afford one whole start of misses, the traffic is too little known to scale in briskly.
    fn least_hold_s(&self) -> f64 {
        let affordable_after_s = self.feared_reaction_s() / self.spec.objective.budget.max(1e-7);
        let is_young = self.holds.age_s < affordable_after_s;
        let young_s = (YOUNG_HOLD_SHARE * affordable_after_s).min(MAX_YOUNG_HOLD_S);
        let least_s = self.reaction_s().max(HELD_SERVICE_TIMES * self.twin.service_s);
        least_s.max(if is_young { young_s } else { 0.0 })
    }

    /// From a rise in load until the replicas for it are ready.
    fn reaction_s(&self) -> f64 {
        self.twin.startup_s + self.latest.observation.lag_s()
    }

    /// As [`Self::reaction_s`], but a tight budget cannot afford to hope that an untimed start is quick.
    fn feared_reaction_s(&self) -> f64 {
        let is_known = self.latest.capacity.is_startup_measured || self.spec.startup_s.is_some();
        let can_hope = is_known || self.spec.objective.budget >= TIGHT_BUDGET;
        self.reaction_s().max(if can_hope { 0.0 } else { FEARED_STARTUP_S })
    }

    fn planner(&self, hold: Hold) -> Planner<'_> {
        Planner::new(
            self.spec,
            self.table,
            &self.holds.of(hold).record,
            self.twin,
            self.correction,
            self.aversion(hold),
        )
    }

    /// What a second of overload counts for. It lasts for a start, so it may take many times all that a
    /// tight budget has saved, above all while the traffic is busier than it has been.
    fn aversion(&self, hold: Hold) -> f64 {
        let record = &self.holds.of(hold).record;
        let mean_rps = record.requests / record.rates.total().max(1.0);
        let [now, usual] = [self.latest.outlook.rps, mean_rps].map(|rps| units_at(self.spec, rps));
        let earning_s = self.holds.age_s / (now / usual.max(1e-9)).max(1.0) + EARNING_AHEAD_S;
        let saved_s = self.spec.objective.budget.max(1e-7) * earning_s;
        (AVERSION * (self.feared_reaction_s() + BACKLOG_S) / saved_s).min(MAX_AVERSION)
    }

    fn candidate(&self, hold: Hold, planner: &Planner<'_>, plan: &Plan) -> Candidate {
        let (twin, outlook) = (self.twin, &self.latest.outlook);
        let wanted_rps = outlook.ahead_rps + MARGIN_DEVIATIONS * outlook.spread_rps;
        let rung = Rung::carrying(&plan.rungs, wanted_rps);
        let slots = f64::from(rung.replicas) * f64::from(twin.slots) * wanted_rps / rung.up_to_rps;
        let headroom = headroom_of(self.spec, outlook, twin.service_s, slots).clamp(0.0, 20.0);
        let demand =
            DemandTuning { headroom: (headroom * 100.0).round() / 100.0, hold_s: hold.seconds() };
        let ladder = || Ladder {
            demand,
            rungs: plan.rungs.clone(),
            margin_deviations: MARGIN_DEVIATIONS,
            service_s: twin.service_s,
            slots: twin.slots,
            shares_cores: twin.shares_cores,
        };
        Candidate {
            tuning: if self.takes_ladder {
                Tuning::Ladder(Box::new(ladder()))
            } else {
                Tuning::Demand(demand)
            },
            violation_pct: 100.0 * plan.bad_share,
            mean_replicas: plan.mean_replicas,
            starts_per_hour: planner.starts_per_hour(plan),
        }
    }
}

/// In which direction `planned` differs from the thresholds in force at `rps`; `None` if hardly at all.
pub(super) fn change(in_force: &Tuning, planned: &Tuning, rps: f64) -> Option<Cause> {
    let (was, is) = in_force.demand().zip(planned.demand())?;
    let more_headroom = is.headroom - was.headroom;
    let (safer_by, is_worth_it) = match (in_force, planned) {
        (Tuning::Ladder(old), Tuning::Ladder(new)) => {
            let rung = new.rung_for(rps);
            let before = old.rungs.iter().find(|before| before.replicas == rung.replicas);
            let safer_by = before.map(|before| (before.up_to_rps / rung.up_to_rps).ln());
            let is_other_replica = (old.slots, old.shares_cores) != (new.slots, new.shares_cores)
                || (old.service_s / new.service_s).ln().abs() > LEAST_SERVICE_TIME_CHANGE;
            (
                safer_by.unwrap_or(more_headroom),
                is_other_replica || safer_by.is_none_or(|by| by.abs() >= LEAST_RUNG_CHANGE),
            )
        }
        (Tuning::Demand(_), Tuning::Demand(_)) => {
            (more_headroom, more_headroom.abs() >= LEAST_HEADROOM_CHANGE)
        }
        _ => (more_headroom, true),
    };
    let cause = if safer_by > 0.0 { Cause::Safer } else { Cause::Cheaper };
    (in_force != planned && (is_worth_it || was.hold_s != is.hold_s)).then_some(cause)
}
