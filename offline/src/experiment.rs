//! `simuscale experiment`: the papers' experiments, in simulation. `docs/papers.md` states our choices.

mod fuzzy;
mod simuscale;

#[derive(clap::Subcommand)]
pub enum Experiment {
    /// The SimuScale paper: tuners of the latency threshold on two edge clusters and a cloud
    Simuscale(simuscale::SimuscaleExperimentArgs),
    /// The fuzzy Q-learning paper: four workloads on 1 to 5 machines
    Fuzzy(fuzzy::FuzzyExperimentArgs),
}

#[derive(clap::Args)]
struct Repeats {
    /// Runs of each setting to average, each with its own seed
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..=1_000))]
    runs: u32,
    /// The first run's seed
    #[arg(long, default_value = "1")]
    seed: u32,
}

impl Repeats {
    fn seeds(&self) -> impl Iterator<Item = u64> + Clone {
        u64::from(self.seed)..u64::from(self.seed) + u64::from(self.runs)
    }
}

fn mean<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    runs.iter().map(figure).sum::<f64>() / runs.len() as f64
}

pub(crate) fn run(experiment: &Experiment) -> anyhow::Result<()> {
    match experiment {
        Experiment::Simuscale(args) => simuscale::run(args),
        Experiment::Fuzzy(args) => fuzzy::run(args),
    }
}
