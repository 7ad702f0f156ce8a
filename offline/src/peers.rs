//! The peers with their settings picked in hindsight.

use common::spec::Policy;
use output::ProgressBar;
use rayon::prelude::*;
use sim::{Measures, Second, Setup, Telemetry, Traffic};

pub(crate) const FAMILIES: [&str; 4] = ["fixed", "latency", "hpa", "kpa"];
/// Simulated seconds between two moves of a progress bar.
const PROGRESS_STEP_S: u64 = 64;

/// One policy's result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    pub(crate) policy: Policy,
    pub(crate) measures: Measures,
}

/// A service and its traffic, on which policies are tried.
pub(crate) struct Trials<'a> {
    pub(crate) setup: Setup,
    pub(crate) traffic: &'a Traffic,
    /// Each policy begins where it would settle at the first load, and not at `setup.initial`.
    pub(crate) starts_settled: bool,
    pub(crate) ignored: Option<&'a sim::Ignored>,
    /// What `auto` sees. Its peers keep their own sources.
    pub(crate) telemetry: Telemetry,
    /// In simulated seconds.
    pub(crate) progress: ProgressBar,
}

impl Trial {
    pub(crate) fn family(&self) -> Option<&'static str> {
        let name = self.policy.to_string();
        FAMILIES.into_iter().find(|family| name.starts_with(family))
    }
}

pub(crate) fn cheapest_within<'a>(
    trials: impl IntoIterator<Item = &'a Trial>,
) -> Option<&'a Trial> {
    let within = trials.into_iter().filter(|trial| trial.measures.keeps_objective());
    within.min_by(|a, b| a.measures.mean_replicas.total_cmp(&b.measures.mean_replicas))
}

impl Trials<'_> {
    /// Announces runs to the progress bar.
    pub(crate) fn expect(&self, runs: usize) {
        self.progress.inc_length(runs as u64 * self.traffic.duration_s() as u64);
    }

    pub(crate) fn run(&self, policy: Policy, mut on_second: impl FnMut(&Second<'_>)) -> Trial {
        let mut setup = self.setup.clone();
        setup.spec.policy = policy;
        if let Policy::Fixed(count) = policy {
            (setup.spec.min_replicas, setup.spec.max_replicas) = (count, count);
        }
        let telemetry = if policy == Policy::Auto { self.telemetry } else { Telemetry::Agent };
        if self.starts_settled {
            setup.initial = sim::compare::settled_count(&setup, telemetry, self.traffic);
        }
        let measures =
            sim::run_with(&setup, telemetry, self.traffic, self.ignored, &mut |second| {
                on_second(second);
                if (second.start_s as u64 + 1).is_multiple_of(PROGRESS_STEP_S) {
                    self.progress.inc(PROGRESS_STEP_S);
                }
            });
        Trial { policy, measures }
    }

    /// The same trials with other random draws, for their measures alone.
    pub(crate) fn with_seed(&self, seed: u64) -> Self {
        let setup = Setup { seed, wants_latencies: false, ..self.setup.clone() };
        Self { setup, progress: self.progress.clone(), ..*self }
    }

    /// The least fixed count within budget; failing that, the least that does as well as the maximum.
    pub(crate) fn best_fixed_count(&self) -> u32 {
        let spec = &self.setup.spec;
        let (mut low, mut high) = (spec.min_replicas.max(1), spec.max_replicas);
        self.expect((high - low + 1).ilog2() as usize + 2);
        let spent = |count| self.run(Policy::Fixed(count), |_| {}).measures.budget_spent;
        let allowed = spent(high).max(1.0) + 1e-9;
        while low < high {
            let middle = low.midpoint(high);
            if spent(middle) <= allowed { high = middle } else { low = middle + 1 }
        }
        high
    }

    /// Every peer across its settings; fixed counts from half to one and a half times `best_fixed`.
    pub(crate) fn sweep(&self, best_fixed: u32) -> Vec<Trial> {
        let spec = &self.setup.spec;
        let percents =
            |from: u32, to: u32| (from..=to).step_by(5).map(|percent| f64::from(percent) / 100.0);
        let mut policies: Vec<Policy> = percents(50, 150)
            .map(|share| {
                Policy::Fixed(
                    ((share * f64::from(best_fixed)).round() as u32).clamp(1, spec.max_replicas),
                )
            })
            .collect();
        policies.dedup();
        policies.extend(percents(45, 110).map(|share| Policy::Latency {
            threshold_s: share * spec.objective.latency_s,
            tuner: None,
        }));
        for down_window_s in [0.0, 60.0, 300.0] {
            policies.extend(percents(10, 90).map(|target| Policy::Hpa { target, down_window_s }));
        }
        policies.extend(percents(10, 135).map(|target| Policy::Kpa { target }));
        self.expect(policies.len());
        let plain = self.with_seed(self.setup.seed);
        policies.into_par_iter().map(|policy| plain.run(policy, |_| {})).collect()
    }
}
