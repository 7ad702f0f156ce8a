//! Spreads the readings of a latency histogram, which are late means over a scrape interval, over single seconds.

use common::{
    Buckets,
    message::{Coarse, Cpu, Observation, Sight},
    spec::{ServiceSpec, nearest_rank},
};
use serde::{Deserialize, Serialize};

use crate::window::Recent;

/// Prometheus itself looks back 5 minutes for a sample.
pub const MAX_SCRAPE_INTERVAL_S: f64 = 300.0;
/// A reading is stale when it is older than two intervals and this.
const STALE_AFTER_S: f64 = 10.0;
const KEPT_S: usize = 4 * MAX_SCRAPE_INTERVAL_S as usize;
/// With this share of the targets heard, the figures are taken as whole.
const ENOUGH_TARGETS: f64 = 0.9;
const MAX_RPS: f64 = 1e7;
/// Multiples of it spread most evenly over the unit interval.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// A whole service, as means over the last scrape interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistogramReading {
    pub interval_s: f64,
    /// Since that interval ended.
    pub age_s: f64,
    /// In requests a second.
    pub succeeded: Buckets,
    pub failed_rps: f64,
    /// The rate of the histogram's sum, which by Little's law is the requests that were open.
    pub concurrency: f64,
    /// The replicas' mean share of their CPU limit.
    pub cpu_share: Option<f64>,
    /// The scrape targets behind these figures, and those that had the series of late and now give no rate.
    pub targets: u32,
    pub silent_targets: u32,
    /// The server said that some of its data may be missing.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct HistogramIntake {
    /// With the time at which its interval ended.
    latest: Option<(f64, HistogramReading)>,
    ready: Recent<f64>,
    concurrency: Recent<f64>,
    /// Fractions that are carried into the next second.
    owed_requests: f64,
    owed_violations: f64,
    phase: f64,
}

impl HistogramReading {
    pub(crate) fn is_sane(&self) -> bool {
        let figures = [self.age_s, self.succeeded.total(), self.failed_rps, self.concurrency];
        (1.0..=MAX_SCRAPE_INTERVAL_S).contains(&self.interval_s)
            && figures.iter().all(|figure| (0.0..=MAX_RPS).contains(figure))
            && self.cpu_share.is_none_or(|share| (0.0..=100.0).contains(&share))
            && self.succeeded.is_sane()
    }
}

/// The whole part of `owed` once `amount` is added, which is taken out of it.
fn take_whole(owed: &mut f64, amount: f64) -> u32 {
    let whole = (*owed + amount).floor();
    *owed += amount - whole;
    whole as u32
}

/// Slow requests come in spells, so a second's number of them is taken to be geometric, not Poisson.
fn violated_share(spec: &ServiceSpec, rps: f64, slow_share: f64) -> f64 {
    let requests = rps.max(1.0).round();
    let tolerated = requests - nearest_rank(spec.objective.percentile / 100.0, requests);
    let slow = slow_share * requests;
    (slow / (1.0 + slow)).powf(tolerated + 1.0).max(slow_share)
}

impl HistogramIntake {
    pub(super) fn absorb(&mut self, now_s: f64, reading: &HistogramReading) {
        self.latest = Some((now_s - reading.age_s, reading.clone()));
    }

    /// Call once a second. Unless agents have seen the requests, it fills `seen` from a fresh reading.
    pub(super) fn fill(&mut self, now_s: f64, spec: &ServiceSpec, seen: &mut Observation) {
        self.ready.push(f64::from(seen.replicas.ready), KEPT_S);
        let is_fresh = |(ended_s, reading): &&(f64, HistogramReading)| {
            seen.sight == Sight::Blind && now_s - ended_s < 2.0 * reading.interval_s + STALE_AFTER_S
        };
        let Some((ended_s, reading)) = self.latest.as_ref().filter(is_fresh) else {
            self.concurrency = Recent::default();
            return;
        };
        let window = reading.interval_s.round() as usize;
        let age = ((now_s - ended_s) as usize).min(self.ready.newest_first().len() - 1);
        let then = self.ready.newest_first().skip(age).take(window);
        let ready = (then.len() as f64).recip() * then.sum::<f64>();

        // A histogram counts requests as they end, so arrivals are more by what the backlog has grown.
        self.concurrency.push(reading.concurrency, window + 1);
        let grown = self.concurrency.get(window).map_or(0.0, |then| reading.concurrency - then);
        let ended_rps = reading.succeeded.total() + reading.failed_rps;
        seen.rps = (ended_rps + grown / reading.interval_s).clamp(0.5 * ended_rps, 2.0 * ended_rps);
        (seen.succeeded_rps, seen.failed_rps) = (reading.succeeded.total(), reading.failed_rps);
        (seen.in_flight, seen.concurrency) = (reading.concurrency, reading.concurrency);

        self.phase = (self.phase + GOLDEN_RATIO).fract();
        let requests = take_whole(&mut self.owed_requests, seen.succeeded_rps);
        seen.latency = reading.succeeded.sketch(requests, self.phase);
        let late_rps = seen.succeeded_rps * reading.succeeded.share_over(spec.measured_limit_s());
        (seen.judged_requests, seen.slow_requests) = (ended_rps, late_rps + reading.failed_rps);
        seen.violated = (requests > 0 || reading.failed_rps > 0.0).then(|| {
            let share = violated_share(spec, ended_rps, seen.slow_requests / ended_rps);
            take_whole(&mut self.owed_violations, share) > 0
        });
        let cpu = |mean_share| Cpu { mean_share, replicas: seen.replicas.ready };
        seen.cpu = reading.cpu_share.map(cpu).or(seen.cpu);
        seen.coarse = Some(Coarse { window_s: reading.interval_s, ready });
        seen.sight = if self.is_whole(reading, ready) { Sight::Full } else { Sight::Partial };
    }

    fn is_whole(&self, reading: &HistogramReading, ready: f64) -> bool {
        let (targets, mut silent) = (f64::from(reading.targets), f64::from(reading.silent_targets));
        if silent > 0.0 && targets >= ENOUGH_TARGETS * ready {
            // Where each replica is a target of a fixed list, one that we stopped looks like one that is down.
            silent -= self.ready.newest_first().copied().fold(ready, f64::max) - ready;
        }
        !reading.is_partial && targets >= ENOUGH_TARGETS * (targets + silent)
    }
}
