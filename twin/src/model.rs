//! A service's digital twin: the model of its replicas and arrivals that tuners and what-if questions simulate.

use common::{message::Pace, service_time::ServiceTime, spec::MAX_SLOTS};
use serde::{Deserialize, Serialize};

use crate::{
    Clumping, Rng, Shape, Traffic,
    pool::{ReplicaModel, Request},
    seeded,
    traffic::next_of_uniform,
};

/// Enough for the tail that a target of 99.99% is about.
const EMPIRICAL_QUANTILES: u32 = 20_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    pub service_s: f64,
    /// Requests that a replica serves at once at full speed.
    pub slots: u32,
    pub startup_s: f64,
    /// More requests than `slots` slow each other down, where otherwise they would wait their turn.
    pub shares_cores: bool,
    pub clumping: Clumping,
    /// Set if answers are streams. `service_s` is then a stream's time when all `slots` are taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pace: Option<Pace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttling: Option<Throttling>,
    shape: Shape,
}

/// Under a CPU limit, an idle replica has quota ready and a busy one has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    /// The service time of a request that has waited ÷ that of one that has not.
    pub queued_stretch: f64,
    /// Of the requests whose mean is the twin's `service_s`.
    pub queued_share: f64,
}

impl Throttling {
    pub const MAX_STRETCH: f64 = 10.0;

    fn mean_stretch(self) -> f64 {
        1.0 + self.queued_share * (self.queued_stretch - 1.0)
    }

    fn is_sane(&self) -> bool {
        (1.0..=Self::MAX_STRETCH).contains(&self.queued_stretch)
            && (0.0..=1.0).contains(&self.queued_share)
    }
}

impl Twin {
    pub fn new(service_s: f64, slots: u32, startup_s: f64, shape: Shape) -> Self {
        Self {
            service_s,
            slots,
            startup_s,
            shares_cores: false,
            clumping: Clumping::default(),
            pace: None,
            throttling: None,
            shape,
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether it can be simulated. A twin from a file may be anything.
    pub fn is_sane(&self) -> bool {
        (1e-7..=86_400.0).contains(&self.service_s)
            && (1..=MAX_SLOTS).contains(&self.slots)
            && (0.0..=3_600.0).contains(&self.startup_s)
            && (0.0..=1.0).contains(&self.clumping.share)
            && self
                .clumping
                .samples
                .iter()
                .all(|clump| clump.requests <= 1_000_000 && (0.0..=1.0).contains(&clump.span_s))
            && self.pace.iter().all(Pace::is_sane)
            && self.throttling.iter().all(Throttling::is_sane)
            && self.shape.is_sane()
    }

    /// The rate that keeps one replica fully busy.
    pub fn replica_rps(&self) -> f64 {
        let when_busy = self.throttling.map_or(1.0, |it| it.queued_stretch / it.mean_stretch());
        f64::from(self.slots) / (self.service_s * when_busy)
    }

    pub fn replica(&self) -> ReplicaModel {
        let slots = if self.shares_cores { MAX_SLOTS } else { self.slots };
        // Streams slow each other by their pace.
        let cores = (self.shares_cores && self.pace.is_none()).then_some(f64::from(self.slots));
        let queued_stretch = self.throttling.map_or(1.0, |it| it.queued_stretch);
        ReplicaModel {
            cores,
            pace: self.pace,
            queued_stretch,
            ..ReplicaModel::new(slots, self.startup_s)
        }
    }

    pub fn service_time(&self) -> ServiceTime {
        let points = f64::from(EMPIRICAL_QUANTILES);
        let quantiles_s = (0..EMPIRICAL_QUANTILES)
            .map(|index| self.quantile_s((f64::from(index) + 0.5) / points));
        ServiceTime::Empirical { quantiles_s: quantiles_s.collect() }
    }

    /// The mean time of a request that has its replica to itself.
    pub fn work_s(&self) -> f64 {
        let by_pace = self.pace.map_or(1.0, |pace| pace.stretch(self.slots));
        self.service_s / (by_pace * self.throttling.map_or(1.0, Throttling::mean_stretch))
    }

    /// The latency of a request with this work, if it neither waits nor shares.
    pub fn answer_s(&self, work_s: f64) -> f64 {
        self.pace.map_or(work_s, |pace| pace.first_byte_s.min(work_s))
    }

    /// The service time that `share` of all requests stay within.
    pub fn quantile_s(&self, share: f64) -> f64 {
        self.work_s() * self.shape.quantile(share)
    }

    /// `traffic` with its arrivals clumped as this service's are.
    pub fn clumped(&self, traffic: Traffic, seed: u64) -> Traffic {
        if self.clumping.samples.is_empty() {
            return traffic;
        }
        let mut times_s: Vec<f64> = traffic.arrivals(seed).map(|arrival| arrival.time_s).collect();
        self.clumping.gather(&mut times_s, &mut seeded(seed, 4));
        Traffic::Requests { times_s, service_s: Vec::new() }
    }

    /// `count` requests at random moments of the second that begins at `start_s`.
    pub fn draw_second(&self, start_s: f64, count: u32, rng: &mut Rng) -> Vec<Request> {
        let mut arrival_s = start_s;
        let draw = |left| {
            arrival_s = next_of_uniform(rng, arrival_s, start_s + 1.0, left);
            Request { arrival_s, work_s: self.work_s() * self.shape.draw(rng), tag: 0 }
        };
        (1..=count).rev().map(draw).collect()
    }
}
