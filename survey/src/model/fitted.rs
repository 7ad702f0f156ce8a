//! Twins that are corrected by the slow requests that were seen, and checked on time that they did not see.

use common::spec::{Balancer, ServiceSpec};
use twin::{
    Twin,
    fluid::{FluidQueue, QueueState, StretchCurves},
    slow_table::{LIMITS, OWN_LIMIT, SlowTable, limit_ratio},
};

use super::screening::{Band, PLAUSIBLE_MISFIT, Screened, Screening, bands_of, follow};
use crate::{
    estimate::{mean, quantile},
    histogram::Histogram,
    history::ServiceHistory,
};

/// A step with fewer successes has too noisy a mean.
const LEAST_STEP_REQUESTS: f64 = 5.0;
pub(crate) const LEAST_STEPS: usize = 45;
/// The history is cut into this many blocks, and every fourth is held out, the latest among them.
const BLOCKS: usize = 16;
/// The shares of the slow requests that calibration may put down to something other than load.
const UNRELATED_SHARES: [f64; 6] = [0.0, 0.25, 0.5, 0.75, 0.9, 1.0];
/// What moving the limit by a factor of e, or calling all slow requests unrelated, adds to the distance.
const CORRECTION_COST: f64 = 0.02;
/// A slow share that is this small a part of the budget is as good as none.
const NEGLIGIBLE_SPENT: f64 = 0.05;
const MAX_FACTOR: f64 = 2.0;
/// A twin is dropped if its distance is more than twice the best one's, plus this.
const PLAUSIBLE_DISTANCE: f64 = 0.01;
/// The check passes within these ratios. Half a budget is first added to both slow shares.
const MAX_MEAN_RATIO: f64 = 1.3;
const MAX_SLOW_RATIO: f64 = 2.0;

pub(crate) struct FittedTwin {
    pub(crate) twin: Twin,
    pub(crate) balancer: Balancer,
    /// The service time's squared coefficient of variation.
    pub(super) dispersion: f64,
    misfit: f64,
    timeout_s: f64,
    curves: StretchCurves,
    table: SlowTable,
    correction: TailCorrection,
}

/// `slow share = unrelated + factor × the table's share at another limit`.
#[derive(Clone, Copy, Debug)]
struct TailCorrection {
    limit: usize,
    factor: f64,
    unrelated: f64,
    /// Hellinger's, between the slow requests seen and those predicted in each band.
    distance: f64,
}

/// What was seen in the held-out time, and what a twin that had not seen it predicted.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct HeldOutCheck {
    pub(crate) passed: bool,
    pub(crate) mean_ms: f64,
    pub(crate) predicted_mean_ms: f64,
    pub(crate) slow_pct: f64,
    pub(crate) predicted_slow_pct: f64,
}

pub(crate) struct Ensemble {
    /// Best first, and not empty. The history cannot tell them apart.
    pub(crate) twins: Vec<FittedTwin>,
    pub(crate) check: HeldOutCheck,
    /// Another twin fits too, by which no count keeps the objective.
    pub(crate) may_be_out_of_reach: bool,
}

/// One band's requests, those that were slow, and those that the table expects to be at each limit.
struct BandTally {
    requests: f64,
    slow: f64,
    expected: [f64; LIMITS],
}

impl Ensemble {
    /// `None` if there are too few steps with requests. `most_rps` is what a replica's CPU limit allows.
    pub(crate) fn fit(
        history: &ServiceHistory,
        spec: &ServiceSpec,
        most_rps: f64,
        seed: u64,
    ) -> Option<Self> {
        let is_usable = |step: &usize| {
            let latencies = &history.intervals[*step].latencies;
            latencies.succeeded >= LEAST_STEP_REQUESTS && latencies.total_s > 0.0
        };
        let steps: Vec<usize> = (0..history.intervals.len()).filter(is_usable).collect();
        if steps.len() < LEAST_STEPS {
            return None;
        }
        let part = |is_held_out: bool| -> Vec<usize> {
            let is_in_part = |at: &usize| (at * BLOCKS / steps.len() % 4 == 3) == is_held_out;
            (0..steps.len()).filter(is_in_part).map(|at| steps[at]).collect()
        };
        let (training, held_out) = (bands_of(history, part(false)), part(true));
        let all = bands_of(history, steps);

        let ready = |share| quantile(history.intervals.iter().map(|it| it.mean_ready()), share);
        let counts = [0.6 * ready(0.1), 0.85 * ready(0.5), ready(0.97)].map(|it| it.round() as u32);
        let build = |screening: &Screening<'_>, screened: &Screened, bands: &[Band]| {
            let (twin, balancer) = (screening.twin(screened), screened.kind.balancer);
            let mut fitted = FittedTwin {
                table: SlowTable::new(
                    &twin,
                    &ServiceSpec { balancer, ..spec.clone() },
                    counts,
                    seed,
                ),
                twin,
                balancer,
                dispersion: screened.dispersion,
                misfit: screened.misfit,
                timeout_s: spec.timeout_s,
                curves: StretchCurves::new(screened.kind, screened.dispersion),
                correction: TailCorrection::NONE,
            };
            fitted.correction = TailCorrection::of(&fitted.tallies(history, spec, bands), spec);
            fitted
        };

        let screening = Screening::new(history, &training, spec.timeout_s);
        let trained = build(&screening, screening.finalists(most_rps).first()?, &training);
        let check = trained.check(history, spec, &held_out);

        // The busiest minutes tell most, and may have been held out, so advice rests on all of them.
        let screening = Screening::new(history, &all, spec.timeout_s);
        let finalists = screening.finalists(most_rps);
        let mut twins: Vec<_> = finalists.iter().map(|it| build(&screening, it, &all)).collect();
        // Best is the twin that explains both the mean and the tail, each in its own unit of doubt.
        twins.sort_by(|a, b| a.doubt().total_cmp(&b.doubt()));
        let least = twins.iter().map(|twin| twin.correction.distance).reduce(f64::min)?;
        twins.retain(|twin| twin.correction.distance <= 2.0 * least + PLAUSIBLE_DISTANCE);
        // A twin by which no count helps has nothing to say on which count is best.
        let is_in_reach = |twin: &FittedTwin| twin.correction.unrelated < spec.objective.budget;
        let may_be_out_of_reach = twins.iter().any(is_in_reach) && !twins.iter().all(is_in_reach);
        twins.retain(|twin| !may_be_out_of_reach || is_in_reach(twin));
        (!twins.is_empty()).then_some(Self { twins, check, may_be_out_of_reach })
    }
}

impl FittedTwin {
    fn doubt(&self) -> f64 {
        self.misfit / PLAUSIBLE_MISFIT + self.correction.distance / PLAUSIBLE_DISTANCE
    }

    pub(super) fn queue(&self) -> FluidQueue<'_> {
        self.curves.queue(self.twin.service_s, self.timeout_s)
    }

    pub(super) fn slow_share(&self, state: QueueState) -> f64 {
        let TailCorrection { limit, factor, unrelated, .. } = self.correction;
        (unrelated + factor * self.table.slow_share(state, limit)).min(1.0)
    }

    fn states(&self, history: &ServiceHistory) -> Vec<[QueueState; 2]> {
        follow(history, &self.curves, self.twin.service_s, self.timeout_s)
    }

    fn tallies(
        &self,
        history: &ServiceHistory,
        spec: &ServiceSpec,
        bands: &[Band],
    ) -> Vec<BandTally> {
        let states = self.states(history);
        let tally = |band: &Band| {
            let seen = latencies_of(history, band);
            let mut expected = [0.0; LIMITS];
            for (step, state) in band.iter().flat_map(|step| states[*step].map(|it| (*step, it))) {
                let requests = history.intervals[step].latencies.requests() / 2.0;
                self.table.count_slow(state, requests, &mut expected);
            }
            let slow = seen.requests() * seen.slow_share(spec.objective.latency_s).value;
            BandTally { requests: seen.requests(), slow, expected }
        };
        bands.iter().map(tally).collect()
    }

    fn check(&self, history: &ServiceHistory, spec: &ServiceSpec, steps: &[usize]) -> HeldOutCheck {
        let (states, seen) = (self.states(history), latencies_of(history, steps));
        let latencies = |step: usize| &history.intervals[step].latencies;
        let slow = steps.iter().map(|step| {
            latencies(*step).requests() * mean(states[*step].map(|state| self.slow_share(state)))
        });
        let predicted = slow.sum::<f64>() / seen.requests();
        let slow = seen.slow_share(spec.objective.latency_s).value;
        // Geometric means, so that the depth of one overload does not decide.
        let typical_ms = |latency_s: &dyn Fn(usize) -> f64| {
            1e3 * mean(steps.iter().map(|step| latency_s(*step).ln())).exp()
        };
        let mean_ms = typical_ms(&|step| latencies(step).mean_s());
        let predicted_mean_ms = typical_ms(&|step| mean(states[step].map(|state| state.latency_s)));
        let is_within = |most: f64, a: f64, b: f64| (a / b).max(b / a) <= most;
        let half_budget = spec.objective.budget / 2.0;
        HeldOutCheck {
            passed: is_within(MAX_MEAN_RATIO, mean_ms, predicted_mean_ms)
                && is_within(MAX_SLOW_RATIO, slow + half_budget, predicted + half_budget),
            mean_ms,
            predicted_mean_ms,
            slow_pct: 100.0 * slow,
            predicted_slow_pct: 100.0 * predicted,
        }
    }
}

fn latencies_of(history: &ServiceHistory, steps: &[usize]) -> Histogram {
    Histogram::sum(steps.iter().map(|step| &history.intervals[*step].latencies))
}

impl TailCorrection {
    const NONE: Self = Self { limit: OWN_LIMIT, factor: 1.0, unrelated: 0.0, distance: 0.0 };

    fn of(bands: &[BandTally], spec: &ServiceSpec) -> Self {
        let total = |part: &dyn Fn(&BandTally) -> f64| bands.iter().map(part).sum::<f64>();
        let (requests, slow) = (total(&|band| band.requests), total(&|band| band.slow));
        let negligible = NEGLIGIBLE_SPENT * spec.objective.budget;
        let correction = |limit: usize, unrelated_share: f64| {
            let unrelated = unrelated_share * slow / requests;
            let squares = total(&|band| {
                let root = |slow: f64| (slow + negligible * band.requests).sqrt();
                (root(band.slow) - root(band.expected[limit] + unrelated * band.requests)).powi(2)
            });
            let cost = CORRECTION_COST * (limit_ratio(limit).ln().powi(2) + unrelated_share);
            let left = slow + (negligible - unrelated) * requests;
            let factor = left / (total(&|band| band.expected[limit]) + negligible * requests);
            Self {
                limit,
                factor: factor.clamp(MAX_FACTOR.recip(), MAX_FACTOR),
                unrelated,
                distance: squares / (slow + 2.0 * negligible * requests) + cost,
            }
        };
        let all =
            (0..LIMITS).flat_map(|limit| UNRELATED_SHARES.map(|share| correction(limit, share)));
        all.min_by(|a, b| a.distance.total_cmp(&b.distance)).unwrap_or(Self::NONE)
    }
}
