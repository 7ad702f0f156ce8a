//! Ways to hold the load, each followed on the real traffic.
//!
//! A way is a hold and a margin. It gives the rate `K` that a ladder would be looked up with. Its record has
//! the rates that it gave, how far they rose, and the errors `load ÷ the K that the ready replicas were for`.

use common::{message::Outlook, spec::ServiceSpec};
use control::{HeldLoad, TrailingMax};
use serde::{Deserialize, Serialize};

use super::histogram::LogHistogram;

const HOLDS_S: [f64; 9] = [5.0, 10.0, 20.0, 40.0, 75.0, 150.0, 300.0, 600.0, 1_200.0];
/// In standard deviations of the forecast's error.
const MARGINS: [f64; 4] = [0.0, 1.0, 2.0, 3.5];
/// Rates below this are all one: the least count carries them.
pub(super) const LEAST_RPS: f64 = 0.01;
/// Errors beyond these logarithms are all alike: harmless, or hopeless.
pub(super) const LOG_ERRORS: std::ops::RangeInclusive<f64> = -2.0..=3.0;

// Fitted on the two benchmark suites, and on drawn settings of seeds 1 and 2.
const MEMORY_S: f64 = 43_200.0;
const FIRST_HOLD_STARTS: f64 = 2.0;

/// Indices into `HOLDS_S` and `MARGINS`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Way {
    hold: usize,
    margin: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Of `K`, in seconds.
    pub(super) rates: LogHistogram,
    /// In the objective's units.
    pub(super) errors: LogHistogram,
    pub(super) risen_rps: f64,
    pub(super) requests: f64,
}

#[derive(Default)]
struct Follower {
    held: HeldLoad,
    /// Of the negative of `K`: the replicas that are ready were all asked for a start-up time ago.
    ready: TrailingMax,
    /// `K` and its logarithm, as last given; and the same for the ready replicas.
    last: [(f64, f64); 2],
    record: Record,
}

pub(super) struct Ways {
    followers: Vec<Follower>,
    now_s: f64,
}

/// How many of the objective's units a second with this rate has.
#[inline]
pub(super) fn units_at(spec: &ServiceSpec, rps: f64) -> f64 {
    if spec.counts_requests() { rps } else { -(-rps).exp_m1() }
}

impl Way {
    fn all() -> impl Iterator<Item = Self> {
        (0..HOLDS_S.len())
            .flat_map(|hold| (0..MARGINS.len()).map(move |margin| Self { hold, margin }))
    }

    pub(super) fn first(startup_s: f64) -> Self {
        Self { hold: Self::hold_from(FIRST_HOLD_STARTS * startup_s), margin: 1.0 as usize }
    }

    fn hold_from(least_s: f64) -> usize {
        HOLDS_S.partition_point(|hold_s| *hold_s < 0.95 * least_s).min(HOLDS_S.len() - 1)
    }

    /// A replica that is stopped sooner than another could start is soon missed.
    pub(super) fn outlasting(self, startup_s: f64) -> Self {
        Self { hold: self.hold.max(Self::hold_from(startup_s)), ..self }
    }

    /// Those that differ by one step in one setting.
    pub(super) fn neighbours(self, startup_s: f64) -> impl Iterator<Item = Self> {
        Self::all().filter(move |way| {
            way.hold.abs_diff(self.hold) + way.margin.abs_diff(self.margin) == 1
                && *way == way.outlasting(startup_s)
        })
    }

    pub(super) fn hold_s(self) -> f64 {
        HOLDS_S[self.hold]
    }

    pub(super) fn margin_deviations(self) -> f64 {
        MARGINS[self.margin]
    }

    fn index(self) -> Option<usize> {
        Self::all().position(|way| way == self)
    }
}

impl Ways {
    pub(super) fn new() -> Self {
        Self { followers: Way::all().map(|_| Follower::default()).collect(), now_s: 0.0 }
    }

    /// False, changing nothing, if the way or the record is not one that could have been kept.
    pub(super) fn restore(&mut self, way: Way, record: Record) -> bool {
        let index = way.index().filter(|_| record.rates.is_sane() && record.errors.is_sane());
        index.map(|index| self.followers[index].record = record).is_some()
    }

    pub(super) fn record(&self, way: Way) -> &Record {
        &self.follower(way).record
    }

    pub(super) fn held_rps(&self, way: Way) -> f64 {
        self.follower(way).last[0].0
    }

    fn follower(&self, way: Way) -> &Follower {
        &self.followers[way.hold * MARGINS.len() + way.margin]
    }

    /// Call once a second, with the load that has just been and the forecast that has just been made.
    pub(super) fn follow(
        &mut self,
        spec: &ServiceSpec,
        load_rps: f64,
        outlook: &Outlook,
        startup_s: f64,
    ) {
        self.now_s += 1.0;
        let (log_load, units) = (load_rps.max(LEAST_RPS).ln(), units_at(spec, load_rps));
        for (way, Follower { held, ready, last, record }) in Way::all().zip(&mut self.followers) {
            let hold_s = way.hold_s().max(spec.scale_in_hold_s.unwrap_or(0.0));
            let rps =
                held.push(self.now_s, outlook, way.margin_deviations(), hold_s).max(LEAST_RPS);
            if last[0].0 > 0.0 {
                record.errors.add(
                    (log_load - last[1].1).clamp(*LOG_ERRORS.start(), *LOG_ERRORS.end()),
                    units,
                );
                record.risen_rps += (rps - last[0].0).max(0.0);
            }
            let ready_rps = -ready.push(self.now_s, -rps, startup_s + 1.0);
            for (last, rps) in
                last.iter_mut().zip([rps, ready_rps]).filter(|pair| pair.0.0 != pair.1)
            {
                *last = (rps, rps.ln());
            }
            record.rates.add(last[0].1, 1.0);
            record.requests += load_rps;
        }
    }

    pub(super) fn fade(&mut self, seconds: f64) {
        let kept = (-seconds / MEMORY_S).exp();
        for Record { rates, errors, risen_rps, requests } in
            self.followers.iter_mut().map(|each| &mut each.record)
        {
            rates.fade(kept);
            errors.fade(kept);
            (*risen_rps, *requests) = (*risen_rps * kept, *requests * kept);
        }
    }
}
