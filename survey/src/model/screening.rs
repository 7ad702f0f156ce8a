//! Which kinds of replica explain how the mean latency moved with the load.
//!
//! Steps are grouped into bands of load per replica. A kind's misfit is the sum over the bands of
//! `(mean log error ÷ tolerance)²`, at the service time that makes it least.

use common::spec::Balancer;
use twin::{
    Shape, Twin,
    fluid::{QueueKind, QueueState, StretchCurves},
};

use crate::{
    estimate::{mean, quantile},
    histogram::Histogram,
    history::ServiceHistory,
};

const SLOTS: [u32; 22] =
    [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 50, 64, 100, 128, 200, 256, 512, 1_024];
const BALANCERS: [Balancer; 3] =
    [Balancer::Random, Balancer::RoundRobin, Balancer::LeastOutstanding];
/// Where each band ends, as a share of the steps. The busiest tell most, so their bands are narrow.
const BAND_ENDS: [f64; 9] = [0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99, 1.0];
const LEAST_BAND_STEPS: usize = 3;
/// The service time's shape is read from this many of the calmest bands.
const CALM_BANDS: usize = 2;
/// The formulas may be wrong by this share of a band's rise in latency, and by this much in any band.
const RISE_TOLERANCE: f64 = 0.2;
const LEAST_TOLERANCE: f64 = 0.003;
/// A kind is plausible if its misfit is within this of the best one's, or within twice that.
pub(super) const PLAUSIBLE_MISFIT: f64 = 6.0;
/// Added for a kind that would need more CPU than its limit gives.
const OVER_LIMIT_MISFIT: f64 = 20.0;
/// Beyond this many times the most requests that were open at once, more slots change nothing.
const MAX_SLOTS_PER_OPEN: f64 = 8.0;
const BEST_KEPT: usize = 3;

/// Indices of steps with a like load.
pub(super) type Band = Vec<usize>;

pub(super) struct Screened {
    pub(super) kind: QueueKind,
    pub(super) service_s: f64,
    pub(super) dispersion: f64,
    pub(super) misfit: f64,
}

pub(super) struct Screening<'a> {
    history: &'a ServiceHistory,
    bands: &'a [Band],
    timeout_s: f64,
    /// By band: the mean log latency, and the weight `tolerance⁻²`.
    seen: Vec<(f64, f64)>,
    calm_mean_s: f64,
    calm_shape: Shape,
}

/// From the calmest to the busiest.
pub(super) fn bands_of(history: &ServiceHistory, mut steps: Vec<usize>) -> Vec<Band> {
    let load = |step: &usize| history.load_rps(&history.intervals[*step]);
    steps.sort_by(|a, b| load(a).total_cmp(&load(b)));
    let (total, mut bands) = (steps.len() as f64, Vec::new());
    for start in BAND_ENDS.iter().rev().skip(1).chain([&0.0]).map(|end| (end * total) as usize) {
        if steps.len() >= start + LEAST_BAND_STEPS {
            bands.push(steps.split_off(start));
        }
    }
    bands.reverse();
    bands
}

/// Each step's two halves, the first with the replicas of its start and the second with those of its end.
pub(super) fn follow(
    history: &ServiceHistory,
    curves: &StretchCurves,
    service_s: f64,
    timeout_s: f64,
) -> Vec<[QueueState; 2]> {
    let mut queue = curves.queue(service_s, timeout_s);
    let steps = history.intervals.iter().map(|interval| {
        interval
            .ready
            .map(|ready| queue.advance(history.rps(interval), ready, history.step_s / 2.0))
    });
    steps.collect()
}

fn dispersion_of(shape: &Shape) -> f64 {
    mean((0..400).map(|index| shape.quantile((f64::from(index) + 0.5) / 400.0).powi(2))) - 1.0
}

impl Screened {
    pub(super) fn capacity_rps(&self) -> f64 {
        f64::from(self.kind.slots) / self.service_s
    }
}

impl<'a> Screening<'a> {
    pub(super) fn new(history: &'a ServiceHistory, bands: &'a [Band], timeout_s: f64) -> Self {
        let latencies = |step: &usize| &history.intervals[*step].latencies;
        let calm = Histogram::sum(bands.iter().take(CALM_BANDS).flatten().map(latencies));
        let calm_shape = calm.curve().shape();
        let dispersion = dispersion_of(&calm_shape);
        // The logarithm of a mean of few requests is too low on average, by this second term.
        let log_latency = |step: &usize| {
            latencies(step).mean_s().ln() + dispersion / (2.0 * latencies(step).succeeded)
        };
        let usual = quantile(bands.iter().flatten().map(log_latency), 0.5);
        let of_band = |band: &Band| {
            let level = mean(band.iter().map(log_latency));
            let variance = mean(band.iter().map(|step| (log_latency(step) - level).powi(2)));
            let by_chance = mean(band.iter().map(|step| dispersion / latencies(step).succeeded));
            let tolerance_squared = variance.max(by_chance) / (band.len() - 1) as f64
                + (RISE_TOLERANCE * (level - usual)).powi(2)
                + LEAST_TOLERANCE.powi(2);
            (level, tolerance_squared.recip())
        };
        let seen = bands.iter().map(of_band).collect();
        Self { history, bands, timeout_s, seen, calm_mean_s: calm.mean_s(), calm_shape }
    }

    fn shape_at(&self, service_s: f64) -> Shape {
        self.calm_shape.without_stretch((self.calm_mean_s / service_s).max(1.0))
    }

    pub(super) fn twin(&self, screened: &Screened) -> Twin {
        let Screened { kind, service_s, .. } = *screened;
        let startup_s = self.history.startup_s();
        let mut twin = Twin::new(service_s, kind.slots, startup_s, self.shape_at(service_s));
        twin.shares_cores = kind.shares_cores;
        twin
    }

    /// The weighted mean of the bands' log errors, and the misfit.
    fn errors(&self, curves: &StretchCurves, service_s: f64) -> (f64, f64) {
        let states = follow(self.history, curves, service_s, self.timeout_s);
        let log_latency = |step: &usize| {
            f64::midpoint(states[*step][0].latency_s, states[*step][1].latency_s).ln()
        };
        let (mut sum, mut misfit, mut weights) = (0.0, 0.0, 0.0);
        for (band, (level, weight)) in self.bands.iter().zip(&self.seen) {
            let error = mean(band.iter().map(log_latency)) - level;
            sum += weight * error;
            misfit += weight * error * error;
            weights += weight;
        }
        (sum / weights, misfit)
    }

    /// By secants. The log latency rises at least as fast as the log service time.
    fn service_s(&self, curves: &StretchCurves, guess_s: f64) -> f64 {
        let (mut log_s, mut slope) = (guess_s.ln(), 1.5);
        let mut error = self.errors(curves, guess_s).0;
        for _ in 0..8 {
            if error.abs() < 3e-4 {
                break;
            }
            let change = (-error / slope).clamp(-0.4, 0.4);
            log_s += change;
            let before = std::mem::replace(&mut error, self.errors(curves, log_s.exp()).0);
            slope = ((error - before) / change).max(1.0);
        }
        log_s.exp()
    }

    fn fit(&self, kind: QueueKind, usual_load_rps: f64) -> Screened {
        let mut service_s = self.calm_mean_s.min(0.8 * f64::from(kind.slots) / usual_load_rps);
        let (mut dispersion, mut misfit) = (0.0, 0.0);
        // The spread of the service time depends on how much of the latency is waiting, and the reverse.
        for _ in 0..2 {
            dispersion = dispersion_of(&self.shape_at(service_s)).max(1e-3);
            let curves = StretchCurves::new(kind, dispersion);
            service_s = self.service_s(&curves, service_s);
            misfit = self.errors(&curves, service_s).1;
        }
        Screened { kind, service_s, dispersion, misfit }
    }

    /// The best few, best first, and then the plausible ones that carry least and most.
    /// `most_rps` is what a replica's CPU limit allows.
    pub(super) fn finalists(&self, most_rps: f64) -> Vec<Screened> {
        let history = self.history;
        let loads =
            || self.bands.iter().flatten().map(|step| history.load_rps(&history.intervals[*step]));
        let (usual_rps, most_open) =
            (quantile(loads(), 0.5), quantile(loads(), 1.0) * self.calm_mean_s);
        let is_tried = |slots: &u32| {
            let least = (usual_rps * self.calm_mean_s / MAX_SLOTS_PER_OPEN).min(512.0);
            (least..=(MAX_SLOTS_PER_OPEN * most_open).max(4.0)).contains(&f64::from(*slots))
        };
        let mut all = Vec::new();
        for slots in SLOTS.into_iter().filter(is_tried) {
            for (balancer, shares_cores) in
                BALANCERS.iter().flat_map(|it| [(*it, false), (*it, true)])
            {
                let mut screened = self.fit(QueueKind { slots, shares_cores, balancer }, usual_rps);
                if screened.capacity_rps() > 1.15 * most_rps {
                    screened.misfit += OVER_LIMIT_MISFIT;
                }
                all.push(screened);
            }
        }
        all.retain(|screened| screened.misfit.is_finite());
        all.sort_by(|a, b| a.misfit.total_cmp(&b.misfit));
        let best = all.first().map_or(0.0, |best| best.misfit);
        all.retain(|screened| screened.misfit <= best + best.max(PLAUSIBLE_MISFIT));
        let mut others = all.split_off(BEST_KEPT.min(all.len()));
        others.sort_by(|a, b| a.capacity_rps().total_cmp(&b.capacity_rps()));
        all.extend(others.pop());
        all.extend(others.into_iter().take(1));
        all
    }
}
