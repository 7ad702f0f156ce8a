//! One service's controller, as the autoscaler drives it and as a recording replays it.

use common::{
    message::{
        Condition, Message, Observation, Orders, Overrides, Reason, Report, Sight, Step,
        Thresholds, Tuning,
    },
    spec::{Mode, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use crate::{
    ForecastMemory, HistogramReading, Target, intake::Intake, learning_policy::LearningPolicy,
    ownership::Ownership,
};

/// Ticks follow the reports, so that none waits, within these bounds.
const EARLIEST_TICK_S: f64 = 0.7;
const LATEST_TICK_S: f64 = 1.3;
/// Until every agent has had its turn, the figures are only a part of the whole.
const LISTEN_FIRST_S: f64 = 2.0;
/// For this long after a start or a loss of sight, the controller takes on the replicas that it hears of.
const ADOPT_FOR_S: f64 = 10.0;
const MAX_SKEW_S: f64 = 5.0;
const MAX_REPLICAS_NAMED: usize = 10;
const NO_PATHS_NOTE: &str = "the paths in slo.ignore are not left out, since the telemetry names no paths; use a gateway or sidecar of this release, or a log or `scrape` that has them";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input {
    Report(Box<Report>),
    /// Counts only while no agent times the requests.
    Histogram(Box<HistogramReading>),
    Target(Target),
    /// The platform could not be read or written, and why.
    TargetError(String),
    Thresholds(Box<Thresholds>),
    Overrides(Overrides),
    Spec(ServiceSpec),
    /// What an earlier run's forecast had learned.
    Forecast(Box<ForecastMemory>),
    /// Whether this autoscaler is the one that may write.
    Leading(bool),
    /// Time to decide. The wall clock serves only for pins, for the phase of cycles, and to report skew.
    Tick {
        unix_s: f64,
        scheduled_minimum: u32,
    },
}

/// The result of a tick.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TickOutcome {
    pub step: Step,
    /// Whether the count is to be applied.
    pub writes: bool,
    pub notes: Vec<String>,
}

/// Why an input changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    OutOfRange,
    Duplicate,
    Late,
    TooManySenders,
    OtherPolicy,
}

impl Rejection {
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfRange => "out_of_range",
            Self::Duplicate => "duplicate",
            Self::Late => "late",
            Self::TooManySenders => "too_many_senders",
            Self::OtherPolicy => "other_policy",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controller {
    intake: Intake,
    policy: LearningPolicy,
    ownership: Ownership,
    target: Option<Target>,
    target_error: Option<String>,
    startup_s: Option<f64>,
    current: u32,
    initial: u32,
    thresholds_version: u64,
    overrides_version: u64,
    configured_mode: Mode,
    orders: Orders,
    is_leading: bool,
    wrote_last: bool,
    started_s: f64,
    adopting_since_s: f64,
    ticked_s: f64,
}

impl Controller {
    /// `initial` is the count to begin with if nothing runs.
    pub fn new(now_s: f64, spec: ServiceSpec, initial: u32) -> Self {
        Self {
            intake: Intake::default(),
            configured_mode: spec.mode,
            policy: LearningPolicy::new(spec),
            ownership: Ownership::default(),
            target: None,
            target_error: None,
            startup_s: None,
            current: 0,
            initial,
            thresholds_version: 0,
            overrides_version: 0,
            orders: Orders::default(),
            is_leading: true,
            wrote_last: false,
            started_s: now_s,
            adopting_since_s: now_s,
            ticked_s: now_s,
        }
    }

    /// The settings in force, the operator's overrides included.
    pub fn spec(&self) -> ServiceSpec {
        let spec = self.policy.spec();
        ServiceSpec { mode: self.orders.mode.unwrap_or(self.configured_mode), ..spec.clone() }
    }

    pub fn tuning(&self) -> Option<Tuning> {
        self.policy.tuning()
    }

    /// What should outlive a restart; `None` while there is nothing.
    pub fn forecast_memory(&self) -> Option<&ForecastMemory> {
        self.policy.forecaster.memory()
    }

    pub fn orders(&self) -> &Orders {
        &self.orders
    }

    /// The versions of the thresholds and of the overrides in force.
    pub fn versions(&self) -> (u64, u64) {
        (self.thresholds_version, self.overrides_version)
    }

    /// Whether to send [`Input::Tick`] now. Ask after each report, and several times a second.
    pub fn is_tick_due(&self, now_s: f64) -> bool {
        let since_s = now_s - self.ticked_s;
        since_s >= EARLIEST_TICK_S
            && self
                .intake
                .is_complete(now_s)
                .map_or(since_s >= 0.98, |is_complete| is_complete || since_s >= LATEST_TICK_S)
    }

    /// Only a tick has an outcome.
    pub fn handle(&mut self, now_s: f64, input: &Input) -> Result<Option<TickOutcome>, Rejection> {
        let require =
            |holds: bool, otherwise: Rejection| if holds { Ok(()) } else { Err(otherwise) };
        match input {
            Input::Report(report) => {
                require(report.is_sane(), Rejection::OutOfRange)?;
                self.intake.absorb(now_s, report, self.policy.spec())?;
            }
            Input::Histogram(reading) => {
                require(reading.is_sane(), Rejection::OutOfRange)?;
                self.intake.absorb_reading(now_s, reading);
            }
            Input::Target(target) => self.take_target(now_s, target),
            Input::TargetError(error) => self.target_error = Some(error.clone()),
            Input::Thresholds(thresholds) => {
                require(thresholds.is_sane(), Rejection::OutOfRange)?;
                require(thresholds.version > self.thresholds_version, Rejection::Duplicate)?;
                require(self.policy.tune(&thresholds.tuning), Rejection::OtherPolicy)?;
                self.policy.assume(thresholds.slots, thresholds.startup_s);
                self.thresholds_version = thresholds.version;
            }
            Input::Overrides(overrides) => {
                require(overrides.is_sane(), Rejection::OutOfRange)?;
                require(overrides.version > self.overrides_version, Rejection::Duplicate)?;
                (self.orders, self.overrides_version) =
                    (overrides.orders.clone(), overrides.version);
            }
            Input::Spec(spec) => {
                require(spec.validate().is_ok(), Rejection::OutOfRange)?;
                self.configured_mode = spec.mode;
                self.policy.set_spec(spec.clone());
            }
            Input::Forecast(memory) => {
                require(memory.is_sane(), Rejection::OutOfRange)?;
                self.policy.forecaster.restore((**memory).clone());
            }
            Input::Leading(is_leading) => self.is_leading = *is_leading,
            Input::Tick { unix_s, scheduled_minimum } => {
                return Ok(Some(self.tick(now_s, *unix_s, *scheduled_minimum, None)));
            }
        }
        Ok(None)
    }

    fn take_target(&mut self, now_s: f64, target: &Target) {
        let min_replicas = self.policy.spec().min_replicas;
        let changed_to = self.ownership.observe(now_s, target, min_replicas, self.wrote_last);
        if self.target.is_none() {
            let running = target.counts.alive();
            self.current =
                target.desired.unwrap_or(if running == 0 { self.initial } else { running });
            self.adopting_since_s = now_s;
        } else if let (true, Some(count)) = (self.wrote_last, changed_to) {
            self.current = count;
        }
        self.startup_s = target.startup_s.or(self.startup_s);
        (self.target, self.target_error) = (Some(target.clone()), None);
    }

    /// A tick in simulated time, on a second that another [`Intake`] has merged.
    pub fn tick_on(&mut self, now_s: f64, merged: Observation) -> Step {
        self.tick(now_s, now_s, 0, Some(merged)).step
    }

    fn tick(
        &mut self,
        now_s: f64,
        unix_s: f64,
        scheduled_minimum: u32,
        merged: Option<Observation>,
    ) -> TickOutcome {
        self.ticked_s = now_s;
        let (spec, unknown) = (self.spec(), Target::default());
        let target = self.target.as_ref().unwrap_or(&unknown);
        let is_in_charge = self.is_leading
            && spec.mode == Mode::Active
            && self.target.is_some()
            && target.owner.is_none();
        let may_write = is_in_charge && !target.is_relayed;
        let actual = target.desired.unwrap_or(target.counts.alive());
        let mut seen = merged.unwrap_or_else(|| self.intake.observe(now_s, &spec, target));
        (seen.startup_s, seen.rollout) = (self.startup_s.take(), target.rollout);
        if now_s - self.started_s < LISTEN_FIRST_S {
            seen.sight = Sight::Blind;
        }
        if seen.sight != Sight::Full {
            self.adopting_since_s = now_s;
        }
        if may_write && !self.wrote_last && (actual > 0 || target.desired.is_some()) {
            // What we recommended meanwhile was never applied.
            (self.current, self.adopting_since_s) = (actual, now_s);
        } else if target.desired.is_none() && now_s - self.adopting_since_s < ADOPT_FOR_S {
            self.current = self.current.max(actual.min(spec.max_replicas));
        }
        self.policy.set_mode(if is_in_charge { Mode::Active } else { Mode::Shadow });
        self.policy.forecaster.set_clock(unix_s);
        let mut step = self.policy.step(now_s, self.current, seen);

        let verdict = &mut step.verdict;
        let pin = self.orders.pin.filter(|pin| unix_s < pin.until_unix_s);
        let scheduled = scheduled_minimum.min(spec.max_replicas);
        (verdict.replicas, verdict.reason) = match pin {
            _ if self.ownership.is_set_to_zero => (0, Reason::SetToZero),
            Some(pin) => (pin.replicas.clamp(spec.min_replicas, spec.max_replicas), Reason::Pinned),
            None if self.orders.paused => {
                let held = self.orders.paused_at.filter(|_| may_write && target.desired.is_none());
                (held.map_or(self.current, |held| held.min(spec.max_replicas)), Reason::Paused)
            }
            None if verdict.replicas < scheduled => (scheduled, Reason::Schedule),
            None => (verdict.replicas, verdict.reason),
        };
        if may_write && verdict.replicas != self.current && !self.ownership.take_turn(now_s) {
            (verdict.replicas, verdict.reason) = (self.current, Reason::Conflict);
        }

        let skew_s = self.intake.worst_skew_s(now_s, unix_s);
        let slow_routes = self.intake.slow_routes(&spec);
        let raised = [
            (slow_routes.is_some(), Condition::SlowRoutes),
            (skew_s.abs() > MAX_SKEW_S, Condition::ClockSkew),
            (self.intake.is_throttled(now_s), Condition::Throttled),
            (!target.faulty.is_empty(), Condition::FaultyReplica),
            (target.rollout.is_some_and(|rollout| rollout.is_stopped), Condition::RolloutStopped),
            (target.unplaced > 0, Condition::NoRoom),
            (target.owner.is_some(), Condition::OwnedByAnother),
            (self.ownership.is_in_conflict(now_s), Condition::Conflict),
            (self.ownership.is_set_to_zero, Condition::SetToZero),
            (self.target_error.is_some() || self.target.is_none(), Condition::TargetUnavailable),
        ];
        verdict.conditions.extend(raised.into_iter().filter(|pair| pair.0).map(|pair| pair.1));
        let notes = [
            target.owner.as_ref().map(|owner| format!("the target is owned by {owner}")),
            self.target_error.clone(),
            slow_routes,
            (!spec.ignore.is_empty() && step.observation.rps > 0.0 && !self.intake.knows_paths())
                .then(|| NO_PATHS_NOTE.to_owned()),
            (skew_s.abs() > MAX_SKEW_S)
                .then(|| format!("an agent's clock is off by {skew_s:+.0} s")),
        ];
        let faults = target.faulty.iter().take(MAX_REPLICAS_NAMED).map(|suspect| {
            Some(format!("the replica at {} {}", suspect.address, suspect.doubt.fault()?))
        });
        (self.current, self.wrote_last) = (verdict.replicas, may_write);
        TickOutcome {
            step,
            writes: may_write && !self.ownership.is_set_to_zero,
            notes: notes.into_iter().chain(faults).flatten().collect(),
        }
    }
}
