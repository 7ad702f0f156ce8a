//! How a replica's CPU follows its load.

use crate::{estimate::mean, history::ServiceHistory};

/// CPU must be known in this share of the steps.
const LEAST_COVERAGE: f64 = 0.5;
/// An idle part counts only if it is this many standard errors above nothing.
const LEAST_SIGNIFICANCE: f64 = 3.0;

/// `cores = idle_cores + request_core_s × requests a second`, for one replica.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuLine {
    pub(crate) idle_cores: f64,
    pub(crate) request_core_s: f64,
}

impl CpuLine {
    /// By least squares, on the steps in which the count stood still if there are enough of them.
    pub(crate) fn fit(history: &ServiceHistory) -> Option<Self> {
        let points = |only_steady: bool| -> Vec<(f64, f64)> {
            let steps = history.intervals.iter();
            steps
                .filter(|it| !only_steady || it.ready == [it.replicas; 2])
                .filter_map(|it| Some((history.load_rps(it), it.cpu_cores? / it.mean_ready())))
                .collect()
        };
        let (all, steady) = (points(false), points(true));
        if (all.len() as f64) < LEAST_COVERAGE * history.intervals.len() as f64 {
            return None;
        }
        let points = if 4 * steady.len() >= all.len() { steady } else { all };
        let average =
            |term: &dyn Fn(f64, f64) -> f64| mean(points.iter().map(|it| term(it.0, it.1)));
        let (load, cores) = (average(&|load, _| load), average(&|_, cores| cores));
        let spread = average(&|x, _| (x - load).powi(2)).max(1e-18);
        let slope = (average(&|x, y| (x - load) * (y - cores)) / spread).max(0.0);
        let idle = cores - slope * load;
        let residual = average(&|x, y| (y - idle - slope * x).powi(2));
        let idle_error = (residual * (1.0 + load * load / spread) / points.len() as f64).sqrt();
        let idle_cores = if idle > LEAST_SIGNIFICANCE * idle_error { idle } else { 0.0 };
        let request_core_s = (cores - idle_cores) / load;
        (cores > 0.0 && load > 0.0).then_some(Self { idle_cores, request_core_s })
    }

    pub(crate) fn cores_at(&self, load_rps: f64) -> f64 {
        self.idle_cores + self.request_core_s * load_rps
    }

    /// Infinite if CPU does not rise with the load.
    pub(crate) fn load_rps_at(&self, cores: f64) -> f64 {
        (cores - self.idle_cores).max(0.0) / self.request_core_s.max(1e-18)
    }
}
