//! Whether a replica's requests share cores, and how many, from its occupancy.
//!
//! With `k` servers, a replica that has `n` requests ends them at the rate `min(n, k) ÷ S`, and so
//! `S(k) = Σ seconds × min(n, k) ÷ departures`. If requests wait their turn for `k` slots, one that
//! finds a free slot takes `S(k)`. If they share cores, later arrivals slow it down, and it takes longer
//! for every `k`. The cores are then the `k` under which the departures are likeliest as Poisson counts.
//! Regular arrivals and work make that too many, so `k` must also pass a test: in crowded moments, the
//! requests that found the least company take no less than `S(k)`. Past the latency's knee, doubt counts against `k`.

use std::ops::RangeInclusive;

use common::message::{LoadBin, Observation, Occupancy};
use serde::{Deserialize, Serialize};

use super::slots::{
    CANDIDATES, MAX_DEVIANCE, MAX_SLICE_WEIGHT, REJECTED_DEVIANCE, SLICE_S, dispersion,
};

/// A free slot's time ÷ `S(k)`: above the first, cores are shared; below the second, they are not.
const SHARED_STRETCH: f64 = 1.05;
const UNSHARED_STRETCH: f64 = 1.03;
/// No request is quicker than its work, but for this much error.
const LEAST_STRETCH: f64 = 0.97;
const STANDARD_ERRORS: f64 = 2.5;
const MEMORY_REQUESTS: f64 = 5_000.0;
/// Requests open ÷ requests at full speed. Below this, sharing and waiting look alike.
const TELLING_CROWDING: f64 = 1.2;
const LEAST_SLICE_DEPARTURES: f64 = 20.0;
/// A request that fails ends without its work being done.
const MAX_FAILED_SHARE: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CoreEstimator {
    /// By candidate.
    evidence: Vec<Evidence>,
    occupancy: Occupancy,
    by_load: Vec<LoadBin>,
    slice_s: u32,
    /// `None` unless requests share cores.
    pub(super) cores: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Evidence {
    /// Of the departures, less the best candidate's.
    deviance: f64,
    /// Of the requests that took one of the top quarter of this many slots, and of those well below the knee in crowded slices.
    #[serde(default)]
    upper: Stretch,
    #[serde(default)]
    lower: Stretch,
}

/// Requests, the sum of their times in units of `S(k)`, and its variance.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Stretch {
    requests: f64,
    sum: f64,
    variance: f64,
}

impl Stretch {
    fn add<'a>(&mut self, bins: impl Iterator<Item = &'a LoadBin>, work_s: f64, dispersion: f64) {
        let (count, sum_s) =
            bins.fold((0.0, 0.0), |sums, bin| (sums.0 + bin.count, sums.1 + bin.sum_s));
        let kept = (-count / MEMORY_REQUESTS).exp();
        self.requests = self.requests * kept + count;
        self.sum = self.sum * kept + sum_s / work_s;
        self.variance = self.variance * kept * kept + count * dispersion;
    }

    /// The mean, plus so many of its standard errors.
    fn bound(&self, standard_errors: f64) -> Option<f64> {
        (self.requests > 0.0)
            .then(|| (self.sum + standard_errors * self.variance.sqrt()) / self.requests)
    }
}

/// Whether the second's occupancy measures work. A request also leaves a replica when it becomes an
/// idle connection, and each time that it finds the backlog full and is sent again.
pub(super) fn has_clean_occupancy(seen: &Observation) -> bool {
    let served: f64 = seen.by_load.iter().map(|bin| bin.count).sum();
    !seen.occupancy.is_empty()
        && seen.failed_rps <= MAX_FAILED_SHARE * seen.succeeded_rps
        && seen.occupancy.departures() <= (1.0 + MAX_FAILED_SHARE) * served + seen.failed_rps
}

fn is_crowded(occupancy: &Occupancy, servers: u32) -> bool {
    occupancy.work_s(u32::MAX) > TELLING_CROWDING * occupancy.work_s(servers)
}

impl Default for CoreEstimator {
    fn default() -> Self {
        Self {
            evidence: vec![Evidence::default(); CANDIDATES.len()],
            occupancy: Occupancy::default(),
            by_load: Vec::new(),
            slice_s: 0,
            cores: None,
        }
    }
}

impl CoreEstimator {
    /// `knee` is the outstanding count past which latency has been seen to grow, if it has.
    pub(super) fn observe(&mut self, seen: &Observation, knee: Option<u32>) {
        if has_clean_occupancy(seen) {
            self.occupancy.merge(&seen.occupancy);
            for bin in &seen.by_load {
                LoadBin::entry(&mut self.by_load, bin.outstanding).merge(bin);
            }
            self.slice_s = self.slice_s.saturating_add(1);
        }
        if self.slice_s < SLICE_S || self.occupancy.departures() < LEAST_SLICE_DEPARTURES {
            return;
        }
        self.slice_s = 0;
        let (occupancy, by_load) =
            (std::mem::take(&mut self.occupancy), std::mem::take(&mut self.by_load));
        if occupancy.work_s(1) > 0.0 && self.cores.is_none_or(|cores| is_crowded(&occupancy, cores))
        {
            self.weigh(&occupancy, &by_load, knee);
            knee.into_iter().for_each(|knee| self.conclude(knee));
        }
    }

    fn weigh(&mut self, occupancy: &Occupancy, by_load: &[LoadBin], knee: Option<u32>) {
        let (departures, dispersion) = (occupancy.departures(), dispersion(by_load));
        let busiest = occupancy.bins().last().map_or(1, |bin| bin.outstanding);
        let deviance_of = |servers: u32| {
            let log_speeds =
                occupancy.bins().iter().map(|bin| bin.departures * bin.working(servers).ln());
            let per_departure =
                occupancy.work_s(servers).ln() - log_speeds.sum::<f64>() / departures;
            2.0 * departures.min(MAX_SLICE_WEIGHT) * per_departure
        };
        let unlimited = deviance_of(u32::MAX);
        let reached =
            self.evidence.iter_mut().zip(CANDIDATES).take_while(|pair| pair.1 / 2 < busiest);
        for (evidence, servers) in reached {
            evidence.deviance += deviance_of(servers) - unlimited;
            let work_s = occupancy.work_s(servers) / departures;
            let within = |counts: RangeInclusive<u32>| {
                by_load.iter().filter(move |bin| counts.contains(&bin.outstanding))
            };
            evidence.upper.add(within(servers * 3 / 4 + 1..=servers), work_s, dispersion);
            if let Some(knee) = knee.filter(|knee| is_crowded(occupancy, *knee)) {
                evidence.lower.add(within(1..=(knee / 2).max(1)), work_s, dispersion);
            }
        }
        let best = self
            .candidates(knee.unwrap_or(u32::MAX))
            .map(|pair| pair.0.deviance)
            .fold(f64::INFINITY, f64::min);
        for evidence in &mut self.evidence {
            evidence.deviance = (evidence.deviance - best).clamp(-MAX_DEVIANCE, MAX_DEVIANCE);
        }
    }

    /// The counts of cores that may be believed, with their evidence. The first is always among them.
    fn candidates(&self, knee: u32) -> impl Iterator<Item = (&Evidence, u32)> {
        let is_credible = move |each: &Evidence, servers: u32| {
            if servers <= knee || Some(servers) == self.cores {
                each.lower.bound(STANDARD_ERRORS).is_none_or(|stretch| stretch > LEAST_STRETCH)
            } else {
                each.lower.bound(-STANDARD_ERRORS).is_some_and(|stretch| stretch > LEAST_STRETCH)
            }
        };
        self.evidence.iter().zip(CANDIDATES).filter(move |&(each, servers)| {
            servers == 1 || (servers <= knee.saturating_mul(2) && is_credible(each, servers))
        })
    }

    fn conclude(&mut self, knee: u32) {
        // The least stretch of any count of `slots`.
        let least_stretch = |slots: RangeInclusive<u32>, standard_errors: f64| {
            let near = self.evidence.iter().zip(CANDIDATES).filter(|pair| slots.contains(&pair.1));
            near.filter_map(|pair| pair.0.upper.bound(standard_errors)).reduce(f64::min)
        };
        let is_sharing = match self.cores {
            None => least_stretch(knee.div_ceil(2)..=2 * knee, -STANDARD_ERRORS)
                .is_some_and(|stretch| stretch > SHARED_STRETCH),
            Some(cores) => least_stretch(cores..=cores, STANDARD_ERRORS)
                .is_none_or(|stretch| stretch > UNSHARED_STRETCH),
        };
        let handicapped = |pair: &(&Evidence, u32)| {
            pair.0.deviance - if Some(pair.1) == self.cores { REJECTED_DEVIANCE } else { 0.0 }
        };
        let likeliest =
            self.candidates(knee).min_by(|a, b| handicapped(a).total_cmp(&handicapped(b)));
        self.cores = likeliest.map(|pair| pair.1).filter(|_| is_sharing);
    }
}
