//! The tuner of `auto`. It prices the risk of each count from the twin and from the forecast's errors,
//! corrects that by what really happened, and gives the cheapest ladder that the budget left allows.

mod account;
mod correction;
mod histogram;
mod hold;
mod plan;
mod table;

use common::{
    message::{DemandTuning, Judged, Ladder, Reason, Sight, Step, Tuning},
    spec::{Mode, Policy, ServiceSpec},
};
use control::{can_replicas_help, headroom_of};
use serde::{Deserialize, Serialize};
use twin::Twin;

use crate::{
    Candidate, Cause, Round, TwinCheck,
    search::{Evidence, Search},
};
use account::Account;
use correction::{Comparison, Correction};
use hold::{Record, Way, Ways};
use plan::{Plan, Planner};
use table::CapacityTable;

// Fitted on the two benchmark suites, and on drawn settings of seeds 1 and 2.
/// The load is a moving mean over about this many requests, which leaves little of the noise that the table has already.
const LOAD_REQUESTS: f64 = 150.0;
const MAX_LOAD_MEMORY_S: f64 = 20.0;
/// Halving the starts is worth this share of the cost, times ln 2.
const CALM_WORTH: f64 = 0.03;
/// Another way must be better by this share.
const LEAST_GAIN: f64 = 0.003;
/// A way is not judged on fewer of its holds.
const LEAST_HOLDS_SEEN: f64 = 5.0;

/// A ladder is worked out again after this share of the tuner's age, but at least this often, and
/// whenever what is allowed has moved by this logarithm. Ways are compared five times more seldom.
const PLAN_AFTER_AGE_SHARE: f64 = 0.02;
const PLAN_AFTER_S: f64 = 180.0;
const PLAN_AFTER_CHANGE: f64 = 0.15;
/// The most that the price's logarithm falls in one plan, so that savings come in steps.
const MAX_PRICE_FALL: f64 = 0.7;
/// A ladder whose rungs moved less than this logarithm is not worth a new version.
const LEAST_RUNG_CHANGE: f64 = 0.008;
const LEAST_HEADROOM_CHANGE: f64 = 0.08;
/// Beyond this factor either way, the twin is said to mispredict.
const WRONG_FACTOR: f64 = 4.0;

/// What the tuner has learned about a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(alias = "budget")]
    account: Account,
    correction: Correction,
    way: Option<(Way, Record)>,
    pub(crate) twin: Option<Twin>,
}

struct Auto {
    spec: ServiceSpec,
    seed: u64,
    account: Account,
    correction: Correction,
    table: Option<CapacityTable>,
    ways: Ways,
    way: Option<Way>,
    load_rps: Option<f64>,
    /// Set while the autoscaler is of a release that knows no ladder.
    needs_headroom: bool,
    age_s: f64,
    planned: Option<Planned>,
    compared_at_s: f64,
    candidates: Vec<Candidate>,
}

struct Planned {
    at_s: f64,
    /// What was allowed, in the table's own terms.
    target_share: f64,
    log_price: f64,
    chosen: Candidate,
}

/// What one plan is made from.
struct Basis<'a> {
    twin: &'a Twin,
    table: &'a CapacityTable,
    latest: &'a Step,
    allowed_share: f64,
    factor: f64,
}

fn is_tunable(step: &Step) -> bool {
    can_replicas_help(&step.observation, &step.capacity, &step.verdict.conditions)
        && !matches!(step.verdict.reason, Reason::Pinned | Reason::Paused | Reason::SetToZero)
}

pub(crate) fn search(spec: &ServiceSpec, seed: u64) -> Option<Box<dyn Search>> {
    let auto = || Auto {
        spec: spec.clone(),
        seed,
        account: Account::default(),
        correction: Correction::default(),
        table: None,
        ways: Ways::new(),
        way: None,
        load_rps: None,
        needs_headroom: false,
        age_s: 0.0,
        planned: None,
        compared_at_s: 0.0,
        candidates: Vec::new(),
    };
    (spec.policy == Policy::Auto).then(|| Box::new(auto()) as _)
}

impl Search for Auto {
    fn memory(&self) -> Option<Memory> {
        Some(Memory {
            account: self.account.clone(),
            correction: self.correction.clone(),
            way: self.way.map(|way| (way, self.ways.record(way).clone())),
            twin: None,
        })
    }

    fn restore(&mut self, memory: Memory) {
        (self.account, self.correction) = (memory.account, memory.correction);
        self.way =
            memory.way.and_then(|(way, record)| self.ways.restore(way, record).then_some(way));
    }

    fn charge(&mut self, seconds: f64, judged: Judged) {
        if self.spec.mode == Mode::Active {
            self.account.charge(&self.spec, seconds, judged);
        }
    }

    fn watch(&mut self, steps: &[Step], twin: Option<&Twin>) -> Option<TwinCheck> {
        let latest = steps.last()?;
        if let Some(twin) = twin.filter(|_| is_tunable(latest)) {
            if self.table.take_if(|table| !table.fits(twin)).is_some() {
                self.correction.fade(0.5);
                self.planned.iter_mut().for_each(|planned| planned.at_s = f64::MIN);
            }
            let table = self.table.get_or_insert_with(|| CapacityTable::new(twin, self.seed));
            table
                .refine(&self.spec, latest.verdict.replicas.max(latest.observation.replicas.ready));
        }
        let (mut comparison, mut spent) = (Comparison::default(), Judged::default());
        for step in steps.iter().filter(|step| step.observation.sight == Sight::Full) {
            let load_rps = self.follow(step);
            if is_tunable(step) {
                spent += self.compare(step, load_rps, twin, &mut comparison);
            }
        }
        self.age_s += steps.len() as f64;
        self.account.charge(&self.spec, steps.len() as f64, spent);
        self.correction.add(&comparison)
    }

    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round> {
        let Evidence { steps, twin, in_force, check } = *evidence;
        let (latest, _) = steps.last().zip(in_force.demand())?;
        let allowed_share = self.account.allowed_share(&self.spec);
        let factor = self.correction.factor(self.spec.objective.budget);
        let is_fit = 2 * steps.iter().filter(|step| is_tunable(step)).count() >= steps.len();
        let table = self.table.take();
        if let Some(table) = table.as_ref().filter(|table| is_fit && table.fits(twin)) {
            self.plan_if_due(&Basis { twin, table, latest, allowed_share, factor });
        }
        self.table = table;

        let kept = |like: &Candidate| Candidate { tuning: in_force.clone(), ..*like };
        let unplanned = || Candidate {
            tuning: in_force.clone(),
            violation_pct: 100.0 * self.account.spent_share(),
            mean_replicas: f64::from(latest.verdict.replicas),
            starts_per_hour: 0.0,
        };
        let planned = self.planned.as_ref().map(|planned| &planned.chosen);
        let (cause, chosen) = match planned {
            _ if !is_fit => (Cause::Unfit, planned.map_or_else(unplanned, kept)),
            None => (Cause::Kept, unplanned()),
            Some(planned) => match self.change(in_force, &planned.tuning) {
                None => (Cause::Kept, kept(planned)),
                Some(_) if factor.ln().abs() > WRONG_FACTOR.ln() => {
                    (Cause::TwinMispredicts, planned.clone())
                }
                Some(cause) => (cause, planned.clone()),
            },
        };
        Some(Round {
            cause,
            previous: in_force.clone(),
            chosen,
            candidates: self.candidates.clone(),
            allowed_violation_pct: Some(100.0 * allowed_share),
            twin: check,
        })
    }
}

impl Auto {
    /// Returns the load.
    fn follow(&mut self, step: &Step) -> f64 {
        let seen = &step.observation;
        if seen.violated.is_some() {
            self.needs_headroom = seen.judged_requests == 0.0;
        }
        let before_rps = self.load_rps.unwrap_or(seen.rps);
        let memory_s = (LOAD_REQUESTS / before_rps.max(seen.rps))
            .max(self.spec.measured_limit_s())
            .min(MAX_LOAD_MEMORY_S);
        let load_rps = before_rps + (seen.rps - before_rps) / (1.0 + memory_s);
        self.load_rps = Some(load_rps);
        self.ways.follow(&self.spec, load_rps, &step.outlook, step.capacity.startup_s);
        load_rps
    }

    /// Adds one second to `comparison`, and returns what it cost the budget.
    fn compare(
        &self,
        step: &Step,
        load_rps: f64,
        twin: Option<&Twin>,
        comparison: &mut Comparison,
    ) -> Judged {
        let (seen, judged) = (&step.observation, step.observation.judged(&self.spec));
        // In shadow mode the real misses are another autoscaler's, so ours are those predicted.
        let is_in_charge = self.spec.mode == Mode::Active
            && seen.replicas.alive().abs_diff(step.verdict.previous) <= step.verdict.previous / 2;
        let Some((table, twin)) = self.table.as_ref().zip(twin) else {
            return if is_in_charge { judged } else { Judged::default() };
        };
        let utilisation =
            |replicas: u32| load_rps / (f64::from(replicas.max(1)) * twin.replica_rps());
        let predicted_bad =
            |replicas| judged.units * table.bad_share(replicas, utilisation(replicas));
        let (ready, requests) = (seen.replicas.ready, seen.latency.count() as f64);
        comparison.seconds += 1.0;
        comparison.observed += judged;
        comparison.predicted_bad += predicted_bad(ready);
        comparison.requests += requests;
        comparison.observed_latency_s += requests * seen.latency.mean_s().unwrap_or(0.0);
        comparison.predicted_latency_s +=
            requests * twin.service_s * table.mean_stretch(ready, utilisation(ready));
        if is_in_charge {
            return judged;
        }
        let bad = self.correction.factor(self.spec.objective.budget)
            * predicted_bad(step.verdict.previous);
        Judged { bad: bad.min(judged.units), ..judged }
    }

    fn plan_if_due(&mut self, basis: &Basis<'_>) {
        let pause_s = (PLAN_AFTER_AGE_SHARE * self.age_s).min(PLAN_AFTER_S);
        let target_share = basis.allowed_share / basis.factor;
        let is_fresh = |planned: &Planned| {
            self.age_s - planned.at_s < pause_s
                && (target_share / planned.target_share).ln().abs() < PLAN_AFTER_CHANGE
        };
        if self.planned.as_ref().is_some_and(is_fresh) {
            return;
        }
        let startup_s = basis.twin.startup_s;
        let mut way = self.way.map_or(Way::first(startup_s), |way| way.outlasting(startup_s));
        if self.age_s - self.compared_at_s >= 5.0 * pause_s {
            self.ways.fade(self.age_s - self.compared_at_s);
            self.compared_at_s = self.age_s;
            way = self.best_near(way, basis);
        }
        let planner = self.planner(way, basis);
        let is_same_way = self.way == Some(way);
        let least_log_price = self
            .planned
            .as_ref()
            .filter(|_| is_same_way)
            .map(|planned| planned.log_price - MAX_PRICE_FALL);
        let plan = planner.solve(basis.allowed_share, least_log_price);
        let chosen = self.candidate(way, &planner, &plan, basis);
        self.planned =
            Some(Planned { at_s: self.age_s, target_share, log_price: plan.log_price, chosen });
        self.way = Some(way).filter(|_| {
            self.way.is_some()
                || basis.latest.capacity.is_startup_measured
                || way != Way::first(startup_s)
        });
    }

    fn planner<'a>(&'a self, way: Way, basis: &Basis<'_>) -> Planner<'a> {
        Planner::new(
            &self.spec,
            basis.table,
            self.ways.record(way),
            basis.twin.replica_rps(),
            basis.factor,
        )
    }

    /// The way of least `ln(replicas ÷ load) + CALM_WORTH × ln(starts)`, each at its own price.
    fn best_near(&mut self, present: Way, basis: &Basis<'_>) -> Way {
        let is_seen = |way: &Way| self.age_s >= (LEAST_HOLDS_SEEN * way.hold_s()).max(0.0);
        let ways =
            [present].into_iter().chain(present.neighbours(basis.twin.startup_s).filter(is_seen));
        let budget = self.spec.objective.budget;
        let judged = ways.map(|way| {
            let (planner, record) = (self.planner(way, basis), self.ways.record(way));
            let plan = planner.solve(0.9 * budget, None);
            let replicas_per_rps =
                plan.mean_replicas * record.rates.total() / record.requests.max(1e-9);
            let turnover = planner.starts_per_hour(&plan) / plan.mean_replicas;
            let score = replicas_per_rps.ln()
                + CALM_WORTH * (turnover + 0.05).ln()
                + 0.05 * (plan.bad_share / (0.9 * budget)).max(0.5).ln()
                + if way == present { 0.0 } else { LEAST_GAIN };
            let mut candidate = self.candidate(way, &planner, &plan, basis);
            if let Tuning::Ladder(ladder) = &mut candidate.tuning {
                // These are only shown, so the rung in use is enough.
                ladder.rungs = vec![ladder.rung_for(self.ways.held_rps(way))];
            }
            (score, way, candidate)
        });
        let judged: Vec<_> = judged.collect();
        let best = judged.iter().min_by(|a, b| a.0.total_cmp(&b.0)).map_or(present, |best| best.1);
        self.candidates = judged.into_iter().map(|each| each.2).collect();
        best
    }

    fn candidate(
        &self,
        way: Way,
        planner: &Planner<'_>,
        plan: &Plan,
        basis: &Basis<'_>,
    ) -> Candidate {
        let (twin, outlook) = (basis.twin, &basis.latest.outlook);
        let wanted_rps = outlook.ahead_rps + way.margin_deviations() * outlook.spread_rps;
        let rung = common::message::Rung::carrying(&plan.rungs, wanted_rps);
        let slots = f64::from(rung.replicas * twin.slots.min(10_000)) * wanted_rps / rung.up_to_rps;
        let headroom = headroom_of(&self.spec, outlook, twin.service_s, slots).clamp(0.0, 20.0);
        let demand =
            DemandTuning { headroom: (headroom * 100.0).round() / 100.0, hold_s: way.hold_s() };
        let ladder = || Ladder {
            demand,
            rungs: plan.rungs.clone(),
            margin_deviations: way.margin_deviations(),
            service_s: twin.service_s,
            slots: twin.slots,
            shares_cores: twin.shares_cores,
        };
        Candidate {
            tuning: if self.needs_headroom {
                Tuning::Demand(demand)
            } else {
                Tuning::Ladder(Box::new(ladder()))
            },
            violation_pct: 100.0 * plan.bad_share,
            mean_replicas: plan.mean_replicas,
            starts_per_hour: planner.starts_per_hour(plan),
        }
    }

    /// In which direction `planned` differs from the thresholds in force; `None` if hardly at all.
    fn change(&self, in_force: &Tuning, planned: &Tuning) -> Option<Cause> {
        let (was, is) = in_force.demand().zip(planned.demand())?;
        let (safer_by, is_worth_it) = match (in_force, planned) {
            (Tuning::Ladder(old), Tuning::Ladder(new)) => {
                let held_rps = self.way.map_or(0.0, |way| self.ways.held_rps(way));
                let utilisation = |ladder: &Ladder, replicas: u32| {
                    let rung = ladder.rungs.iter().find(|rung| rung.replicas >= replicas)?;
                    Some(rung.up_to_rps / f64::from(rung.replicas))
                };
                let replicas = new.rung_for(held_rps).replicas;
                let safer_by = utilisation(old, replicas)
                    .zip(utilisation(new, replicas))
                    .map(|(old, new)| (old / new).ln());
                let is_other_basis = (old.margin_deviations, old.slots, old.shares_cores)
                    != (new.margin_deviations, new.slots, new.shares_cores)
                    || (old.service_s / new.service_s).ln().abs() > 5.0 * LEAST_RUNG_CHANGE;
                (
                    safer_by.unwrap_or(0.0),
                    is_other_basis || safer_by.is_none_or(|by| by.abs() >= LEAST_RUNG_CHANGE),
                )
            }
            (Tuning::Demand(_), Tuning::Demand(_)) => (
                is.headroom - was.headroom,
                (is.headroom - was.headroom).abs() >= LEAST_HEADROOM_CHANGE,
            ),
            _ => (is.headroom - was.headroom, true),
        };
        let cause = if safer_by > 0.0 { Cause::Safer } else { Cause::Cheaper };
        (in_force != planned && (is_worth_it || was.hold_s != is.hold_s)).then_some(cause)
    }
}
