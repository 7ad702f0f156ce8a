//! The peers with their settings picked in hindsight.

use common::spec::Policy;
use output::ProgressBar;
use rayon::prelude::*;
use sim::{Measures, Run, Second, Setup, ShortCut, Telemetry, Traffic};

use crate::search::least_that_passes;

pub(crate) const FAMILIES: [&str; 4] = ["fixed", "latency", "hpa", "kpa"];
/// Drawing this many takes about one unit of [`Trials::effort`].
const ARRIVALS_PER_EFFORT: f64 = 250.0;

/// The search for the best fixed count takes about this many runs.
const USUAL_SEARCH_RUNS: u32 = 6;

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
    pub(crate) takes_short_cut: bool,
    /// In the units of [`Self::effort`].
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
    /// What all runs have in common.
    pub(crate) fn template<'r>(&'r self, short_cut: &'r ShortCut) -> Run<'r> {
        Run {
            ignored: self.ignored,
            short_cut: self.takes_short_cut.then_some(short_cut),
            ..Run::new(&self.setup, self.traffic)
        }
    }

    /// About how the policies' runs compare in CPU time, which keeps the estimate of the time left steady.
    fn effort_per_second(&self, policy: Policy) -> u64 {
        let (exact, short_cut) = match policy {
            Policy::Fixed(_) => (2, 1),
            Policy::Hpa { .. } | Policy::Kpa { .. } => (3, 3),
            Policy::Latency { tuner: None, .. } => (4, 12),
            _ => (6, 20),
        };
        if self.takes_short_cut { short_cut } else { exact }
    }

    /// What runs of `policies` add to the progress.
    pub(crate) fn effort(&self, policies: impl IntoIterator<Item = Policy>) -> u64 {
        let per_second: u64 =
            policies.into_iter().map(|policy| self.effort_per_second(policy)).sum();
        per_second * self.traffic.duration_s() as u64
    }

    /// Announces runs to the progress bar.
    pub(crate) fn expect(&self, policies: impl IntoIterator<Item = Policy>) {
        self.progress.inc_length(self.effort(policies));
    }

    /// The traffic as each second's count, which is all that the short cut reads. It is drawn once for all runs.
    pub(crate) fn count_arrivals(&self) -> Traffic {
        let seconds = self.traffic.duration_s().ceil();
        let effort = (self.traffic.expected_requests() / seconds / ARRIVALS_PER_EFFORT) as u64;
        self.progress.inc_length(effort * seconds as u64);
        let counts = self.traffic.counts_by_second(self.setup.seed);
        Traffic::Counts { per_second: counts.inspect(|_| self.progress.inc(effort)).collect() }
    }

    pub(crate) fn run(&self, policy: Policy) -> Trial {
        self.run_with(policy, &ShortCut::default(), None, None)
    }

    /// The last three are as in [`Run`].
    pub(crate) fn run_with(
        &self,
        policy: Policy,
        short_cut: &ShortCut,
        gives_up_beyond: Option<f64>,
        on_second: Option<&mut dyn FnMut(&Second<'_>)>,
    ) -> Trial {
        let mut setup = self.setup.clone();
        setup.spec.policy = policy;
        if let Policy::Fixed(count) = policy {
            (setup.spec.min_replicas, setup.spec.max_replicas) = (count, count);
        }
        let telemetry = self.telemetry.for_policy(policy);
        if self.starts_settled {
            setup.initial = sim::compare::settled_count(&setup, telemetry, self.traffic);
        }
        let effort = self.effort_per_second(policy);
        let on_progress = &|seconds| self.progress.inc(seconds * effort);
        let run = Run {
            setup: &setup,
            telemetry,
            gives_up_beyond,
            on_progress,
            ..self.template(short_cut)
        };
        Trial { policy, measures: run.measure(on_second) }
    }

    /// The same trials with other random draws, for their measures alone.
    pub(crate) fn with_seed(&self, seed: u64) -> Self {
        let setup = Setup { seed, wants_latencies: false, ..self.setup.clone() };
        Self { setup, progress: self.progress.clone(), ..*self }
    }

    /// Announces the runs of [`Self::best_fixed`].
    pub(crate) fn expect_best_fixed(&self) {
        self.expect((0..USUAL_SEARCH_RUNS).map(Policy::Fixed));
    }

    /// The least fixed count within budget; failing that, the least that does as well as the maximum.
    pub(crate) fn best_fixed(&self) -> (u32, Trial) {
        let (most, short_cut) = (self.setup.spec.max_replicas, ShortCut::default());
        self.fewest_within(1.0, &short_cut).unwrap_or_else(|| {
            let trial = self.run_with(Policy::Fixed(most), &short_cut, None, None);
            let spent = Some(trial.measures.budget_spent).filter(|spent| *spent > 1.0);
            spent.and_then(|spent| self.fewest_within(spent, &short_cut)).unwrap_or((most, trial))
        })
    }

    /// The least count below the maximum that spends no more than `budgets`.
    fn fewest_within(&self, budgets: f64, short_cut: &ShortCut) -> Option<(u32, Trial)> {
        let (spec, allowed) = (&self.setup.spec, budgets + 1e-9);
        let counts = spec.min_replicas.max(1)..spec.max_replicas;
        least_that_passes(counts, self.saturated_count(), |count| {
            let trial = self.run_with(Policy::Fixed(count), short_cut, Some(allowed), None);
            (trial.measures.budget_spent <= allowed).then_some(trial)
        })
    }

    /// The count that is just full in the busiest seconds that the budget does not excuse.
    fn saturated_count(&self) -> u32 {
        let Setup { spec, replica, service_time, seed, .. } = &self.setup;
        let mut arrivals: Vec<u32> = self.traffic.counts_by_second(*seed).collect();
        let rank = ((1.0 - spec.objective.budget) * arrivals.len() as f64) as usize;
        let rps = if rank < arrivals.len() { *arrivals.select_nth_unstable(rank).1 } else { 0 };
        (f64::from(rps) * service_time.mean_s() / replica.servers()).ceil() as u32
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
        self.expect(policies.iter().copied());
        let plain = self.with_seed(self.setup.seed);
        policies.into_par_iter().map(|policy| plain.run(policy)).collect()
    }
}
