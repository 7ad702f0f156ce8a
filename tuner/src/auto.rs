//! The tuner of `auto`. It prices the risk of each count from the twin and from the forecast's errors,
//! corrects that by what really happened, and gives the cheapest ladder that the budget left allows.

mod account;
mod choice;
mod correction;
mod errors;
mod histogram;
mod hold;
mod plan;
mod table;

use common::{
    message::{Judged, Reason, Sight, Step},
    spec::{Mode, Policy, ServiceSpec},
};
use control::can_replicas_help;
use serde::{Deserialize, Serialize};
use twin::Twin;

use crate::{
    Candidate, Cause, ROUND_S, Round, TwinCheck,
    search::{Evidence, Search},
};
use account::Account;
use choice::{Basis, Choice};
use correction::{Comparison, Correction};
use hold::{Hold, HoldRecord, Holds};
use table::CapacityTable;

/// A histogram's misses are estimated between its edges, so each counts for this many. Fitted on the 24 settings.
const HISTOGRAM_DOUBT: f64 = 1.2;
/// The load is a moving mean over about this many requests, which leaves little of the noise that
/// the table has already. Fitted on the single-setting benchmark.
const LOAD_REQUESTS: f64 = 200.0;
const MAX_LOAD_MEMORY_S: f64 = 20.0;
/// What is left of the correction's evidence when the twin has changed.
const KEPT_AFTER_REFIT: f64 = 0.5;
/// Beyond this factor either way, the twin is said to mispredict.
const WRONG_FACTOR: f64 = 4.0;
/// A round that comes later than this shows that other services are waiting, and spends nothing on precision.
const LATE_AFTER_STEPS: usize = 3 * ROUND_S as usize / 2;

/// What the tuner has learned about a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(alias = "budget")]
    account: Account,
    correction: Correction,
    hold: Option<(Hold, HoldRecord)>,
    pub(crate) twin: Option<Twin>,
}

struct Auto {
    spec: ServiceSpec,
    seed: u64,
    account: Account,
    correction: Correction,
    table: Option<CapacityTable>,
    holds: Holds,
    choice: Choice,
    load_rps: Option<f64>,
    takes_ladder: bool,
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
        holds: Holds::default(),
        choice: Choice::default(),
        load_rps: None,
        takes_ladder: true,
    };
    (spec.policy == Policy::Auto).then(|| Box::new(auto()) as _)
}

impl Search for Auto {
    fn memory(&self) -> Option<Memory> {
        let hold = self.choice.hold;
        Some(Memory {
            account: self.account.clone(),
            correction: self.correction.clone(),
            hold: Some((hold, self.holds.of(hold).record.clone())),
            twin: None,
        })
    }

    fn restore(&mut self, memory: Memory) {
        (self.account, self.correction) = (memory.account, memory.correction);
        if let Some((hold, record)) = memory.hold
            && self.holds.restore(hold, record)
        {
            self.choice.hold = hold;
        }
    }

    fn charge(&mut self, seconds: f64, judged: Judged) {
        if self.spec.mode == Mode::Active {
            self.account.charge(&self.spec, seconds, judged);
        }
    }

    fn watch(&mut self, steps: &[Step], twin: Option<&Twin>) -> Option<TwinCheck> {
        let latest = steps.last()?;
        if let Some(twin) = twin.filter(|_| is_tunable(latest)) {
            let table = self.table.get_or_insert_with(|| CapacityTable::new(twin, self.seed));
            if !table.fits(twin) {
                table.refit(twin);
                self.correction.fade(KEPT_AFTER_REFIT);
                self.choice.expire();
            }
            let replicas = latest.verdict.replicas.max(latest.observation.replicas.ready);
            if steps.len() <= LATE_AFTER_STEPS {
                table.improve(&self.spec, replicas);
            } else {
                table.keep_up(&self.spec, replicas);
            }
        }
        let (mut comparison, mut spent) = (Comparison::default(), Judged::default());
        for step in steps.iter().filter(|step| step.observation.sight == Sight::Full) {
            let load_rps = self.follow(step);
            if is_tunable(step) {
                spent += self.compare(step, load_rps, twin, &mut comparison);
            }
        }
        self.account.charge(&self.spec, steps.len() as f64, spent);
        self.correction.add(&comparison)
    }

    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round> {
        let Evidence { steps, twin, in_force, check } = *evidence;
        let latest = steps.last().filter(|_| in_force.demand().is_some())?;
        let (spec, holds, takes_ladder) = (&self.spec, &self.holds, self.takes_ladder);
        let allowed_share = self.account.allowed_share(spec);
        let correction = self.correction.factor(spec.objective.budget, twin);
        let is_fit = 2 * steps.iter().filter(|step| is_tunable(step)).count() >= steps.len();
        if let Some(table) = self.table.as_ref().filter(|table| is_fit && table.fits(twin)) {
            self.choice.plan_if_due(&Basis {
                spec,
                twin,
                table,
                holds,
                latest,
                allowed_share,
                correction,
                takes_ladder,
            });
        }

        // With no plan yet, what has happened so far is the best prediction.
        let mut chosen = self.choice.chosen().cloned().unwrap_or_else(|| Candidate {
            tuning: in_force.clone(),
            violation_pct: 100.0 * self.account.spent_share(),
            mean_replicas: f64::from(latest.verdict.replicas),
            starts_per_hour: 0.0,
        });
        let cause =
            match choice::change(in_force, &chosen.tuning, holds.of(self.choice.hold).held_rps) {
                _ if !is_fit => Cause::Unfit,
                None => Cause::Kept,
                Some(_) if correction.ln().abs() > WRONG_FACTOR.ln() => Cause::TwinMispredicts,
                Some(cause) => cause,
            };
        if matches!(cause, Cause::Unfit | Cause::Kept) {
            chosen.tuning = in_force.clone();
        }
        Some(Round {
            cause,
            previous: in_force.clone(),
            chosen,
            candidates: self.choice.candidates.clone(),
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
            // The release that knows no ladder judges seconds without counting their requests.
            self.takes_ladder = seen.judged_requests > 0.0;
        }
        let before_rps = self.load_rps.unwrap_or(seen.rps);
        let memory_s = (LOAD_REQUESTS / before_rps.max(seen.rps))
            .max(self.spec.measured_limit_s())
            .min(MAX_LOAD_MEMORY_S);
        let load_rps = before_rps + (seen.rps - before_rps) / (1.0 + memory_s);
        self.load_rps = Some(load_rps);
        self.holds.follow(&self.spec, load_rps, step);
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
        let (seen, mut judged) = (&step.observation, step.observation.judged(&self.spec));
        if seen.coarse.is_some() {
            judged.bad = (HISTOGRAM_DOUBT * judged.bad).min(judged.units);
        }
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
        // The twin's requests are those that are load, whether they are judged or not.
        let work = seen.work.as_ref().filter(|_| twin.pace.is_none());
        let latency = work.map_or(&seen.latency, |work| &work.all);
        let (ready, requests) = (seen.serving_replicas().round() as u32, latency.count() as f64);
        comparison.seconds += 1.0;
        comparison.observed += judged;
        comparison.predicted_bad += predicted_bad(ready);
        comparison.requests += requests;
        comparison.observed_latency_s += requests * latency.mean_s().unwrap_or(0.0);
        comparison.predicted_latency_s +=
            requests * twin.service_s * table.mean_stretch(ready, utilisation(ready));
        if is_in_charge {
            return judged;
        }
        let bad = self.correction.factor(self.spec.objective.budget, twin)
            * predicted_bad(step.verdict.previous);
        Judged { bad: bad.min(judged.units), ..judged }
    }
}
