//! `simuscale simulate`: runs a scenario.

use common::spec::Policy;
use sim::{
    Measures,
    scenario::{DeploymentOutcome, EntryOutcome},
};

use crate::{run_args::RunArgs, scenario};

const MEASURE_NAMES: [&str; 9] = [
    "requests",
    "violations",
    "slow",
    "budget spent",
    "replicas",
    "starts",
    "mean ms",
    "p99 ms",
    "failed",
];

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// A TOML file such as those in configs/scenarios, or one that `simuscale plan` has written
    scenario: String,
    /// Run every service under this policy instead of its own
    #[arg(long)]
    policy: Option<Policy>,
    #[command(flatten)]
    run: RunArgs,
}

fn cells(measures: &Measures) -> Vec<String> {
    let counts =
        [measures.requests, measures.starts, measures.failed].map(|count| count.to_string());
    let [requests, starts, failed] = counts;
    let [mean_ms, p99_ms] = [measures.mean_ms, measures.p99_ms].map(|ms| format!("{ms:.0}"));
    vec![
        requests,
        format!("{:.2}%", measures.violation_pct),
        format!("{:.2}%", measures.slow_pct),
        crate::backtest::budget_spent_text(measures),
        format!("{:.2}", measures.mean_replicas),
        starts,
        mean_ms,
        p99_ms,
        failed,
    ]
}

pub(crate) fn run(args: &SimulateArgs) -> anyhow::Result<()> {
    let mut scenario = scenario::read(&args.scenario, args.run.seed)?;
    for service in &mut scenario.services {
        service.spec.policy = args.policy.unwrap_or(service.spec.policy);
    }
    let progress = output::long_progress("Simulating", scenario.duration_s as u64);
    let outcome =
        scenario.run(args.run.seed, &mut || progress.inc(1)).map_err(anyhow::Error::msg)?;
    progress.finish_and_clear();

    let entry =
        |entry: &EntryOutcome| [vec![entry.service.to_string()], cells(&entry.measures)].concat();
    let part = |part: &DeploymentOutcome| {
        let placing =
            [part.mean_elsewhere, part.mean_unplaced].map(|replicas| format!("{replicas:.2}"));
        [
            vec![part.service.to_string(), part.cluster.to_string()],
            cells(&part.measures),
            placing.to_vec(),
        ]
        .concat()
    };
    let text = format!(
        "{} simulated. End to end, with the replicas of every service called:\n\n{}\n\nEach service's own part, by the cluster that scales it:\n\n{}",
        output::span(scenario.duration_s),
        output::table(
            &[&["service"][..], &MEASURE_NAMES].concat(),
            1,
            outcome.end_to_end.iter().map(entry)
        ),
        output::table(
            &[&["service", "cluster"][..], &MEASURE_NAMES, &["elsewhere", "unplaced"]].concat(),
            2,
            outcome.deployments.iter().map(part)
        ),
    );
    output::print_result(args.run.json, &outcome, &text)
}
