//! The fuzzy Q-learning paper's experiment.

use common::{
    service_time::ServiceTime,
    spec::{Balancer, Objective, Policy, ServiceSpec},
};
use rayon::prelude::*;
use serde::Serialize;
use sim::{Pattern, Setup, Traffic, pool::ReplicaModel};

use super::{Repeats, mean};

const PATTERNS: [Pattern; 4] =
    [Pattern::PredictableBursting, Pattern::Variations, Pattern::FastGrowth, Pattern::OnAndOff];
const PATTERN_S: f64 = 600.0;
const PLAYS: u32 = 3;
const USERS: (f64, f64) = (10.0, 100.0);
const MACHINES: usize = 5;
/// With answers that take 0 to 1 s, five machines are then 71% busy at 100 users.
const SLOTS: u32 = 14;
const BOOT_S: f64 = 1.0;
const OBJECTIVE: Objective = Objective { latency_s: 1.5, percentile: 95.0, budget: 0.05 };
/// Each one's name, its policy, and whether it is trained in the twin.
const CONTENDERS: [(&str, Policy, bool); 5] = [
    ("fixed:1", Policy::Fixed(1), false),
    ("fixed:5", Policy::Fixed(5), false),
    ("fuzzy from nothing", Policy::Fuzzy, false),
    ("fuzzy pre-trained", Policy::Fuzzy, true),
    ("auto", Policy::Auto, false),
];

#[derive(clap::Args)]
pub struct FuzzyExperimentArgs {
    #[command(flatten)]
    repeats: Repeats,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct ControllerResult {
    pattern: &'static str,
    policy: &'static str,
    violation_pct: f64,
    first_ten_minutes_violation_pct: f64,
    mean_replicas: f64,
    mean_ms: f64,
    p95_ms: f64,
    /// The share of the time with 1 to 5 machines.
    size_pct: [f64; MACHINES],
}

fn traffic(pattern: Pattern, plays: u32) -> Traffic {
    let mut traffic = pattern.traffic(USERS.0, USERS.1, PATTERN_S);
    if let Traffic::Rates { steps, duration_s } = &mut traffic {
        *steps = (0..plays)
            .flat_map(|play| {
                steps.iter().map(move |step| (step.0 + f64::from(play) * PATTERN_S, step.1))
            })
            .collect();
        *duration_s *= f64::from(plays);
    }
    traffic
}

fn run_row(
    pattern: Pattern,
    (name, policy, pretrain): (&'static str, Policy, bool),
    plays: u32,
    repeats: &Repeats,
) -> ControllerResult {
    let mut spec = ServiceSpec {
        policy,
        slots: Some(SLOTS),
        balancer: Balancer::RoundRobin,
        ..ServiceSpec::new(OBJECTIVE, 1, MACHINES as u32)
    };
    spec.fuzzy.pretrain = pretrain;
    let traffic = traffic(pattern, plays);
    let (mut early, mut size_s) = (Vec::new(), [0.0; MACHINES]);
    let run = |seed| {
        let service_time = ServiceTime::Empirical { quantiles_s: vec![0.0, 1.0] };
        let setup = Setup {
            spec: spec.clone(),
            replica: ReplicaModel::new(SLOTS, BOOT_S),
            service_time,
            initial: 1,
            seed,
            wants_latencies: false,
        };
        sim::run(&setup, &traffic, |second| {
            early.extend(second.step.observation.violated.filter(|_| second.start_s < 600.0));
            size_s[second.replicas as usize - 1] += 1.0;
        })
    };
    let runs: Vec<_> = repeats.seeds().map(run).collect();
    ControllerResult {
        pattern: pattern.name(),
        policy: name,
        violation_pct: mean(&runs, |run| run.violation_pct),
        first_ten_minutes_violation_pct: mean(&early, |violated| 100.0 * f64::from(*violated)),
        mean_replicas: mean(&runs, |run| run.mean_replicas),
        mean_ms: mean(&runs, |run| run.mean_ms),
        p95_ms: mean(&runs, |run| run.p95_ms),
        size_pct: size_s.map(|seconds| 100.0 * seconds / size_s.iter().sum::<f64>()),
    }
}

pub(super) fn run(args: &FuzzyExperimentArgs) -> anyhow::Result<()> {
    let settings: Vec<_> = PATTERNS
        .iter()
        .flat_map(|pattern| CONTENDERS.map(|contender| (*pattern, contender)))
        .collect();
    let progress = output::progress("Simulating", settings.len() as u64);
    let rows = settings
        .into_par_iter()
        .map(|(pattern, contender)| run_row(pattern, contender, PLAYS, &args.repeats));
    let rows: Vec<ControllerResult> = rows.inspect(|_| progress.inc(1)).collect();
    progress.finish_and_clear();

    let cells = |row: &ControllerResult| {
        let violations = [row.violation_pct, row.first_ten_minutes_violation_pct]
            .map(|pct| format!("{pct:.1}%"));
        let figures = [
            format!("{:.2}", row.mean_replicas),
            format!("{:.0}", row.mean_ms),
            format!("{:.0}", row.p95_ms),
        ];
        let sizes = row.size_pct.map(|pct| format!("{pct:.0}%"));
        [&[row.pattern, row.policy].map(str::to_owned)[..], &violations, &figures, &sizes].concat()
    };
    let header = [
        "workload",
        "policy",
        "violations",
        "first 10m",
        "machines",
        "mean ms",
        "p95 ms",
        "1",
        "2",
        "3",
        "4",
        "5",
    ];
    let text = format!(
        "Objective: {OBJECTIVE}. The last columns are the share of time at each size.\n\n{}",
        output::table(&header, 2, rows.iter().map(cells))
    );
    output::print_result(args.json, &serde_json::json!({ "rows": rows }), &text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pre_training_beats_both_fixed_sizes_and_halves_the_early_violations() {
        for pattern in PATTERNS {
            let [one, five, untrained, trained] = [0, 1, 2, 3].map(|index| {
                run_row(pattern, CONTENDERS[index], 1, &Repeats { runs: 1, seed: 11 })
            });
            assert!(trained.violation_pct < one.violation_pct / 2.0, "{trained:?} {one:?}");
            assert!(trained.mean_replicas < five.mean_replicas, "{trained:?}");
            assert!(
                trained.first_ten_minutes_violation_pct
                    <= untrained.first_ten_minutes_violation_pct / 2.0,
                "{trained:?} {untrained:?}"
            );
        }
    }
}
