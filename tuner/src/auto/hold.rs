//! Scale-in holds, each followed on the real traffic.
//!
//! A hold gives the rate `K` that a ladder would be looked up with. Its record has the rates that it gave,
//! how far they rose, and the errors `load ÷ the K that the ready replicas were asked for with`.

use std::collections::BTreeMap;

use common::{message::Step, spec::ServiceSpec};
use control::{HeldLoad, TrailingMax};
use serde::{Deserialize, Serialize};

use super::histogram::LogHistogram;

const HOLDS_S: [f64; 9] = [5.0, 10.0, 20.0, 40.0, 75.0, 150.0, 300.0, 600.0, 1_200.0];
/// Rates below this are all one: the least count carries them.
const LEAST_RPS: f64 = 0.01;
/// Errors beyond these logarithms are all alike: harmless, or hopeless.
pub(super) const LOG_ERRORS: std::ops::RangeInclusive<f64> = -2.0..=3.0;
/// The width of a band of rates, as a logarithm.
pub(super) const BAND: f64 = 0.4;
/// The first forecasts rest on a few seconds, and no replica was asked for with them.
const SETTLING_S: f64 = 10.0;
/// Traffic that begins on an idle service is no forecast error that a ladder could allow for: it is a rise by
/// more than this ratio, from a rate that the minimum carries at this utilisation.
const WAKING_RATIO: f64 = 3.0;
const IDLE_UTILISATION: f64 = 0.25;
const MAX_BAND: i32 = 64;
const MEMORY_S: f64 = 43_200.0;

/// In standard deviations of the forecast's error. Fitted on the single-setting benchmark.
pub(super) const MARGIN_DEVIATIONS: f64 = 1.0;

/// An index into `HOLDS_S`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Hold(usize);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HoldRecord {
    /// Of `K`, in seconds.
    pub(super) rates: LogHistogram,
    /// By the band of the ready replicas' `K`, since a burst is a larger multiple of a lower rate.
    pub(super) errors: BTreeMap<i32, BandErrors>,
    pub(super) risen_rps: f64,
    pub(super) requests: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BandErrors {
    /// In the objective's units.
    pub(super) histogram: LogHistogram,
    pub(super) seconds: f64,
}

#[derive(Default)]
pub(super) struct Follower {
    held: HeldLoad,
    /// Of the negative of `K`: the replicas that are ready were all asked for a start-up time ago.
    ready: TrailingMax,
    pub(super) held_rps: f64,
    ready_rps: f64,
    pub(super) record: HoldRecord,
}

#[derive(Default)]
pub(super) struct Holds {
    followers: [Follower; HOLDS_S.len()],
    /// The seconds that have been followed since this process began.
    pub(super) age_s: f64,
}

/// How many of the objective's units a second with this rate has.
#[inline]
pub(super) fn units_at(spec: &ServiceSpec, rps: f64) -> f64 {
    if spec.counts_requests() { rps } else { -(-rps).exp_m1() }
}

impl Hold {
    pub(super) fn at_least(self, least_s: f64) -> Self {
        let least = HOLDS_S.partition_point(|hold_s| *hold_s < 0.95 * least_s);
        Self(self.0.max(least).min(HOLDS_S.len() - 1))
    }

    pub(super) fn neighbours(self, least_s: f64) -> impl Iterator<Item = Self> {
        let around = [self.0.checked_sub(1), Some(self.0 + 1)].into_iter().flatten().map(Self);
        around.filter(move |hold| *hold == hold.at_least(least_s))
    }

    pub(super) fn seconds(self) -> f64 {
        HOLDS_S[self.0]
    }
}

impl Holds {
    /// False, changing nothing, if the hold or the record is not one that could have been kept.
    pub(super) fn restore(&mut self, hold: Hold, record: HoldRecord) -> bool {
        let is_sane = record.rates.is_sane()
            && record.errors.iter().all(|(band, errors)| {
                band.unsigned_abs() <= MAX_BAND as u32 && errors.histogram.is_sane()
            });
        self.followers
            .get_mut(hold.0)
            .filter(|_| is_sane)
            .map(|follower| follower.record = record)
            .is_some()
    }

    pub(super) fn of(&self, hold: Hold) -> &Follower {
        &self.followers[hold.0]
    }

    /// Call once a second, with the load that has just been and the forecast that has just been made.
    pub(super) fn follow(&mut self, spec: &ServiceSpec, load_rps: f64, step: &Step) {
        let (outlook, startup_s) =
            (&step.outlook, step.capacity.startup_s + step.observation.lag_s());
        let least_slots = f64::from(spec.min_replicas.max(1)) * f64::from(step.capacity.slots);
        let idle_rps = step
            .capacity
            .service_s
            .map_or(f64::INFINITY, |service_s| IDLE_UTILISATION * least_slots / service_s);
        self.age_s += 1.0;
        let (log_load, units) = (load_rps.max(LEAST_RPS).ln(), units_at(spec, load_rps));
        for (hold_s, follower) in HOLDS_S.into_iter().zip(&mut self.followers) {
            let Follower { held, ready, held_rps, ready_rps, record } = follower;
            let hold_s = hold_s.max(spec.scale_in_hold_s.unwrap_or(0.0));
            let rps = held.push(self.age_s, outlook, MARGIN_DEVIATIONS, hold_s).max(LEAST_RPS);
            let is_waking = *ready_rps < idle_rps && load_rps > WAKING_RATIO * *ready_rps;
            if self.age_s > startup_s + SETTLING_S && !is_waking {
                let log_ready = ready_rps.ln();
                let band = record.errors.entry((log_ready / BAND).round() as i32).or_default();
                band.seconds += 1.0;
                band.histogram.add(
                    (log_load - log_ready).clamp(*LOG_ERRORS.start(), *LOG_ERRORS.end()),
                    units,
                );
                record.risen_rps += (rps - *held_rps).max(0.0);
            }
            (*held_rps, *ready_rps) = (rps, -ready.push(self.age_s, -rps, startup_s + 1.0));
            record.rates.add(rps.ln(), 1.0);
            record.requests += load_rps;
        }
        if self.age_s % 60.0 == 0.0 {
            self.followers
                .iter_mut()
                .for_each(|follower| follower.record.fade((-60.0 / MEMORY_S).exp()));
        }
    }
}

impl HoldRecord {
    fn fade(&mut self, kept: f64) {
        self.rates.fade(kept);
        self.errors.retain(|_, band| {
            band.histogram.fade(kept);
            band.seconds *= kept;
            band.seconds > 0.01
        });
        self.risen_rps *= kept;
        self.requests *= kept;
    }
}
