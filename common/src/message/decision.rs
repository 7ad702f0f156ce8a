//! What an autoscaler publishes each second: what it saw, what it did, and why.

use serde::{Deserialize, Serialize};

use super::{
    Condition, LoadBin, MAX_CORES, MAX_COUNTER, MAX_REQUESTS, MAX_TIME_S, MAX_UNIX_S, Message,
    Occupancy, Orders, Pace, Reason, Rollout, Stamp, StreamTraffic, Tuning, Work, up_to,
};
use crate::{
    Name, Sketch,
    spec::{MAX_REPLICAS, MAX_SLOTS, ServiceSpec},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub cluster: Name,
    pub service: Name,
    pub stamp: Stamp,
    /// The settings in force, the operator's overrides included.
    pub spec: ServiceSpec,
    pub step: Step,
    /// False in shadow mode, and whenever the count is not ours to set.
    pub writes: bool,
    /// Acknowledges [`Thresholds`](super::Thresholds); 0 before the first.
    pub thresholds_version: u64,
    pub tuning: Option<Tuning>,
    /// Acknowledges [`Overrides`](super::Overrides); 0 before the first.
    pub overrides_version: u64,
    pub orders: Orders,
    /// The particulars of conditions: which other autoscaler owns the target, what the platform answered.
    pub notes: Vec<String>,
}

/// One second of one controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub observation: Observation,
    pub capacity: Capacity,
    pub outlook: Outlook,
    pub verdict: Verdict,
}

/// All of a service's fresh reports, merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub sight: Sight,
    /// The load. Weightless requests count by their work, and those that a rate limit refused not at all.
    pub rps: f64,
    pub succeeded_rps: f64,
    pub failed_rps: f64,
    /// Requests open now, those on draining replicas left out.
    pub in_flight: f64,
    pub concurrency: f64,
    /// Open connections that are no work.
    pub streams: u32,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub weightless_rps: f64,
    /// The slots that they keep busy.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub weightless_slots: f64,
    /// Turned away with 429 by replicas that had room. These are neither load nor judged.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused_rps: f64,
    /// The work of a request in the present mix of routes ÷ that in the mix of the last minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mix_ratio: Option<f64>,
    /// The verdict on the one-second window that has just become old enough to judge; `None` if it was empty.
    pub violated: Option<bool>,
    /// The requests that arrived in that window. Autoscalers of release 0.1 leave it at 0.
    #[serde(default)]
    pub judged_requests: f64,
    /// Those of them that failed, or took longer than the objective's latency.
    #[serde(default)]
    pub slow_requests: f64,
    /// Like `unqueued`, of the requests that are judged.
    pub latency: Sketch,
    pub unqueued: Sketch,
    /// Set where those two do not show the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
    /// Emptied like `occupancy`.
    #[serde(skip)]
    pub streaming: Option<StreamTraffic>,
    pub by_load: Vec<LoadBin>,
    /// Only the controller needs it, so it is emptied before a decision is published.
    #[serde(skip)]
    pub occupancy: Occupancy,
    /// Requests that came together, far beyond chance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clumps: Vec<Clump>,
    /// The other requests came at even intervals, as from a timer or a rate limiter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_evenly_spaced: bool,
    pub replicas: Counts,
    pub cpu: Option<Cpu>,
    /// The start-up time of a replica that has just become ready.
    pub startup_s: Option<f64>,
    pub failed_starts: u32,
    /// `None` unless agents that can replace replicas run them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// The busiest ready replica's share of this second's requests; `None` if the others are as occupied.
    pub busiest_share: Option<f64>,
    /// Set when all of this is spread from a histogram, which tells nothing of single seconds or of queues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coarse: Option<Coarse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coarse {
    /// The figures are means over this time, and on average about as old.
    pub window_s: f64,
    /// The mean count of ready replicas in that window.
    pub ready: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clump {
    pub requests: u32,
    /// From its first request to its last, to a 64th of a second.
    pub span_s: f64,
}

/// Requests or seconds, whichever an objective counts, and how many of them missed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub units: f64,
    pub bad: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sight {
    #[default]
    Full,
    /// Some reporters are silent, so the figures are too low.
    Partial,
    Blind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub ready: u32,
    pub starting: u32,
    pub unready: u32,
    pub draining: u32,
}

/// CPU use of the ready replicas that reported it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub mean_share: f64,
    pub replicas: u32,
}

/// What one replica can do, as configured or learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    /// Mean time of a request that does not queue; `None` until one has ended.
    pub service_s: Option<f64>,
    /// Requests served at once at full speed: at least this many.
    pub slots: u32,
    /// Equal to `slots` once a queue has been seen.
    pub slots_at_most: u32,
    /// More requests than `slots` slow each other down, where otherwise they would wait their turn.
    #[serde(default)]
    pub shares_cores: bool,
    /// Set if the work is mostly streams. `service_s` is then a stream's time when all `slots` are taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pace: Option<Pace>,
    /// The mean latency of a judged request that does not queue, where that is not `service_s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_s: Option<f64>,
    pub startup_s: f64,
    pub is_startup_measured: bool,
    /// Even requests that do not queue miss the objective.
    pub out_of_reach: bool,
}

/// The arrival rate now, and one start-up time ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub rps: f64,
    pub ahead_rps: f64,
    /// The standard deviation of the forecast's recent errors, Poisson noise left out.
    pub spread_rps: f64,
    /// How long the load has stayed level.
    pub steady_s: f64,
    pub cycle_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub previous: u32,
    /// What the policy asked for, before guards and bounds.
    pub proposed: u32,
    pub replicas: u32,
    pub reason: Reason,
    pub conditions: Vec<Condition>,
}

fn is_zero(figure: &f64) -> bool {
    *figure == 0.0
}

impl Capacity {
    /// How long a judged request may wait, if the service time is `service_s`.
    pub fn slack_s(&self, spec: &ServiceSpec, service_s: f64) -> f64 {
        spec.measured_limit_s() - self.answer_s.unwrap_or(service_s).min(service_s)
    }
}

impl Observation {
    /// How long ago what it tells of happened.
    pub fn lag_s(&self) -> f64 {
        self.coarse.map_or(0.0, |coarse| coarse.window_s)
    }

    /// The replicas that served the requests which it tells of.
    pub fn serving_replicas(&self) -> f64 {
        self.coarse.map_or(f64::from(self.replicas.ready), |coarse| coarse.ready)
    }

    /// The window that has just been judged, in the units of `spec`'s budget.
    pub fn judged(&self, spec: &ServiceSpec) -> Judged {
        if spec.counts_requests() {
            Judged { units: self.judged_requests, bad: self.slow_requests }
        } else {
            Judged::of_second(self.violated)
        }
    }
}

impl Judged {
    pub(super) fn of_second(violated: Option<bool>) -> Self {
        Self { units: f64::from(violated.is_some()), bad: f64::from(violated == Some(true)) }
    }
}

impl std::ops::AddAssign for Judged {
    fn add_assign(&mut self, other: Self) {
        self.units += other.units;
        self.bad += other.bad;
    }
}

impl Counts {
    /// Replicas that count toward the desired number.
    pub fn alive(&self) -> u32 {
        self.ready + self.starting + self.unready
    }

    /// Replicas that cost money.
    pub fn total(&self) -> u32 {
        self.alive() + self.draining
    }

    pub(super) fn is_sane(&self) -> bool {
        [self.ready, self.starting, self.unready, self.draining]
            .iter()
            .all(|count| *count <= 10 * MAX_REPLICAS)
    }
}

impl Decision {
    /// The thresholds in words; of a ladder, the rung of the count decided.
    pub fn thresholds_text(&self) -> Option<String> {
        self.tuning.as_ref().map(|tuning| tuning.cut_to(self.step.verdict.replicas).to_string())
    }
}

impl Verdict {
    pub(super) fn is_sane(&self) -> bool {
        self.previous.max(self.replicas) <= MAX_REPLICAS && self.conditions.len() <= 64
    }
}

impl Step {
    fn is_sane(&self) -> bool {
        let Self { observation: seen, capacity, outlook, verdict } = self;
        let rates = [
            seen.rps,
            seen.succeeded_rps,
            seen.failed_rps,
            seen.judged_requests,
            seen.slow_requests,
            seen.weightless_rps,
            seen.refused_rps,
            outlook.rps,
            outlook.ahead_rps,
            outlook.spread_rps,
        ];
        up_to(MAX_REQUESTS, rates.into_iter().chain([seen.in_flight, seen.concurrency]))
            && up_to(
                MAX_TIME_S,
                [capacity.startup_s].into_iter().chain(capacity.service_s).chain(seen.startup_s),
            )
            && up_to(MAX_UNIX_S, outlook.cycle_s.into_iter().chain([outlook.steady_s]))
            && up_to(
                MAX_CORES,
                seen.cpu.map(|cpu| cpu.mean_share).into_iter().chain(seen.busiest_share),
            )
            && (1..=capacity.slots_at_most).contains(&capacity.slots)
            && capacity.slots_at_most <= MAX_SLOTS
            && capacity.pace.iter().all(Pace::is_sane)
            && seen.by_load.iter().all(LoadBin::is_sane)
            && seen.clumps.len() <= super::PHASES
            && up_to(1.0, seen.clumps.iter().map(|clump| clump.span_s))
            && up_to(MAX_REQUESTS, seen.clumps.iter().map(|clump| f64::from(clump.requests)))
            && up_to(3_600.0, [seen.lag_s()])
            && up_to(f64::from(10 * MAX_REPLICAS), [seen.serving_replicas()])
            && seen.replicas.is_sane()
            && verdict.is_sane()
    }
}

impl Message for Decision {
    fn subject(&self) -> String {
        format!("simuscale.decision.{}.service.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.stamp.is_sane()
            && self.spec.validate().is_ok()
            && self.step.is_sane()
            && self.orders.is_sane()
            && self.tuning.iter().all(Tuning::is_sane)
            && self.thresholds_version.max(self.overrides_version) < MAX_COUNTER
    }
}
