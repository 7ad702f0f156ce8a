//! Counts off a run's seconds: it tells of progress, and ends a run that is already lost.

use super::Run;

/// Simulated seconds between two calls of the run's `on_progress`.
const PROGRESS_STEP_S: u64 = 16;
/// Poisson arrivals exceed their mean by this many standard deviations once in 10¹⁵ runs.
const MOST_DEVIATIONS: f64 = 8.0;

pub(super) struct Course<'a> {
    seconds: u64,
    elapsed_s: u64,
    told_s: u64,
    /// With more misses, the whole run would spend more than it is asked to.
    most_misses: f64,
    on_progress: &'a dyn Fn(u64),
}

impl<'a> Course<'a> {
    pub(super) fn new(run: &Run<'a>) -> Self {
        let (spec, seconds) = (&run.setup.spec, run.traffic.duration_s().ceil().max(1.0));
        let most_misses = run.gives_up_beyond.map_or(f64::INFINITY, |budgets| {
            let most_units = if spec.counts_requests() {
                (run.traffic.expected_requests().sqrt() + MOST_DEVIATIONS / 2.0 + 1.0).powi(2)
            } else {
                seconds
            };
            budgets * spec.objective.budget * most_units
        });
        Self {
            seconds: seconds as u64,
            elapsed_s: 0,
            told_s: 0,
            most_misses,
            on_progress: run.on_progress,
        }
    }

    /// The start of the next second to simulate, given the requests or seconds that have missed the objective.
    pub(super) fn next_second(&mut self, misses: f64) -> Option<f64> {
        let is_over = self.elapsed_s == self.seconds || misses > self.most_misses;
        let done_s = if is_over { self.seconds } else { self.elapsed_s };
        if is_over || done_s - self.told_s >= PROGRESS_STEP_S {
            (self.on_progress)(done_s - std::mem::replace(&mut self.told_s, done_s));
        }
        if is_over {
            return None;
        }
        self.elapsed_s += 1;
        Some((self.elapsed_s - 1) as f64)
    }

    pub(super) fn elapsed_s(&self) -> f64 {
        self.elapsed_s as f64
    }
}
