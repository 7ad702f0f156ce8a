//! The SimuScale paper's experiment, beside its claims.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use common::{
    service_time::ServiceTime,
    spec::{PaperMode, PaperSearch, PaperTuner, Policy},
};
use rayon::prelude::*;
use serde::Serialize;
use sim::{Measures, Pattern, Traffic, scenario::Scenario};

use super::{Repeats, mean};
use crate::{scenario, traffic::Recording};

/// The base stations at the two edge clusters in S1, S2 and S3.
const SCENARIOS: [[usize; 2]; 3] = [[0, 1], [2, 3], [1, 3]];
/// Stand-ins with about as many requests as the paper's stations: a pattern and its lowest and highest rate.
const BUILT_IN_STATIONS: [(Pattern, f64, f64); 4] = [
    (Pattern::Variations, 1.0, 12.0),
    (Pattern::Wave, 1.0, 6.0),
    (Pattern::PredictableBursting, 1.0, 8.0),
    (Pattern::Variations, 1.0, 6.0),
];
const THRESHOLDS_S: [f64; 3] = [0.3, 0.6, 0.9];
const HORIZONS_S: [f64; 4] = [30.0, 60.0, 120.0, 240.0];

#[derive(clap::Args)]
pub struct SimuscaleExperimentArgs {
    /// A folder with four traces named shanghai-*.csv; shanghai-bs*.csv come first [default: built-in patterns]
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// The default gives the p95 of about 600 ms that the paper expects
    #[arg(long, default_value = "lognormal:330ms:0.3")]
    service_time: String,
    #[command(flatten)]
    repeats: Repeats,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct PolicyResult {
    policy: Policy,
    /// One for each of the paper's three scenarios, S1 to S3.
    violation_pct: [f64; 3],
    mean_replicas: [f64; 3],
    p95_ms: [f64; 3],
}

/// One of the paper's results: how much less of something a tuner gives than the static threshold.
#[derive(Serialize)]
struct Claim {
    claim: &'static str,
    paper_pct: f64,
    ours_pct: f64,
}

fn tuned(threshold_s: f64, search: PaperSearch, mode: PaperMode, horizon_s: f64) -> Policy {
    Policy::Latency { threshold_s, tuner: Some(PaperTuner { search, mode, horizon_s }) }
}

fn policies() -> Vec<Policy> {
    let mut policies = Vec::new();
    for threshold_s in THRESHOLDS_S {
        policies.push(Policy::Latency { threshold_s, tuner: None });
        for search in [PaperSearch::Random, PaperSearch::Gradient] {
            let modes = [PaperMode::Performance, PaperMode::Balanced, PaperMode::BalancedPerf];
            policies.extend(modes.map(|mode| tuned(threshold_s, search, mode, HORIZONS_S[0])));
        }
    }
    policies.extend(
        HORIZONS_S[1..].iter().map(|horizon_s| {
            tuned(0.6, PaperSearch::Gradient, PaperMode::BalancedPerf, *horizon_s)
        }),
    );
    policies.push(Policy::Auto);
    policies
}

/// Each trace is played faster or slower, to last `duration_s`.
fn read_stations(dir: &Path, duration_s: f64) -> anyhow::Result<Vec<Traffic>> {
    let listing =
        std::fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    let mut names: Vec<String> =
        listing.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with("shanghai-") && name.ends_with(".csv"));
    names.sort_by_key(|name| (!name.starts_with("shanghai-bs"), name.clone()));
    ensure!(
        names.len() >= 4,
        "{} has {} files named shanghai-*.csv, and four are needed",
        dir.display(),
        names.len()
    );
    let read = |name: &String| {
        let traffic = Recording::read(&dir.join(name).to_string_lossy(), None, 1)?.traffic;
        let factor = duration_s / traffic.duration_s();
        ensure!(
            traffic.expected_requests() <= 1e6,
            "{name} has more than the limit of a million requests"
        );
        Ok(Traffic::Requests {
            times_s: traffic.arrivals(1).map(|arrival| factor * arrival.time_s).collect(),
            service_s: Vec::new(),
        })
    };
    names[..4].iter().map(read).collect()
}

fn run_row(
    testbed: &Scenario,
    stations: &[Traffic],
    policy: Policy,
    repeats: &Repeats,
) -> anyhow::Result<PolicyResult> {
    let mut runs: [Vec<Measures>; 3] = Default::default();
    for (runs, pair) in runs.iter_mut().zip(SCENARIOS) {
        let mut scenario = testbed.clone();
        scenario.services[0].spec.policy = policy;
        scenario.services[0].traffic =
            pair.iter().map(|station| stations[*station].clone()).enumerate().collect();
        for seed in repeats.seeds() {
            runs.push(
                scenario.run(seed, &mut || {}).map_err(anyhow::Error::msg)?.end_to_end[0].measures,
            );
        }
    }
    let by_scenario = |figure: fn(&Measures) -> f64| runs.each_ref().map(|runs| mean(runs, figure));
    Ok(PolicyResult {
        policy,
        violation_pct: by_scenario(|run| run.violation_pct),
        mean_replicas: by_scenario(|run| run.mean_replicas),
        p95_ms: by_scenario(|run| run.p95_ms),
    })
}

fn claims(rows: &[PolicyResult]) -> Vec<Claim> {
    let claim = |claim, paper_pct, threshold_s, mode, figure: fn(&PolicyResult) -> f64| {
        let of = |policy| rows.iter().find(|row| row.policy == policy).map_or(f64::NAN, figure);
        let (with, without) = (
            of(tuned(threshold_s, PaperSearch::Gradient, mode, HORIZONS_S[0])),
            of(Policy::Latency { threshold_s, tuner: None }),
        );
        Claim {
            claim,
            paper_pct,
            ours_pct: if with == without { 0.0 } else { 100.0 * (1.0 - with / without) },
        }
    };
    let violations = |row: &PolicyResult| row.violation_pct.iter().sum();
    vec![
        claim(
            "fewer violations from 600ms, balanced-perf",
            15.0,
            0.6,
            PaperMode::BalancedPerf,
            violations,
        ),
        claim(
            "fewer violations from 900ms, performance",
            40.0,
            0.9,
            PaperMode::Performance,
            violations,
        ),
        claim(
            "fewer replicas from 300ms in S3, balanced-perf",
            29.87,
            0.3,
            PaperMode::BalancedPerf,
            |row| row.mean_replicas[2],
        ),
    ]
}

pub(super) fn run(args: &SimuscaleExperimentArgs) -> anyhow::Result<()> {
    let mut testbed = scenario::parse(include_str!("testbed.toml"), Path::new(""), 1)?;
    testbed.services[0].service_time = ServiceTime::resolve(&args.service_time, Path::new(""))?;
    let stations = match &args.traces {
        Some(dir) => read_stations(dir, testbed.duration_s)?,
        None => BUILT_IN_STATIONS
            .map(|(pattern, low_rps, high_rps)| {
                pattern.traffic(low_rps, high_rps, testbed.duration_s)
            })
            .to_vec(),
    };
    let policies = policies();
    let progress = output::progress("Simulating", policies.len() as u64);
    let rows =
        policies.into_par_iter().map(|policy| run_row(&testbed, &stations, policy, &args.repeats));
    let rows: Vec<PolicyResult> =
        rows.inspect(|_| progress.inc(1)).collect::<anyhow::Result<_>>()?;
    progress.finish_and_clear();

    let claims = claims(&rows);
    let row_cells = |row: &PolicyResult| {
        let (violations, replicas) = (
            row.violation_pct.map(|pct| format!("{pct:.1}%")),
            row.mean_replicas.map(|count| format!("{count:.1}")),
        );
        [
            &[row.policy.to_string()][..],
            &violations,
            &replicas,
            &[format!("{:.0}", mean(&row.p95_ms, |ms| *ms))],
        ]
        .concat()
    };
    let claim_cells = |claim: &Claim| {
        vec![
            claim.claim.to_owned(),
            format!("{}%", claim.paper_pct),
            format!("{:.1}%", claim.ours_pct),
        ]
    };
    let text = [
        output::table(
            &["policy", "violations S1", "S2", "S3", "replicas S1", "S2", "S3", "p95 ms"],
            1,
            rows.iter().map(row_cells),
        ),
        output::table(
            &["gradient descent against the static threshold", "paper, live", "ours, simulated"],
            1,
            claims.iter().map(claim_cells),
        ),
    ];
    output::print_result(
        args.json,
        &serde_json::json!({ "rows": rows, "claims": claims }),
        &text.join("\n\n"),
    )
}
