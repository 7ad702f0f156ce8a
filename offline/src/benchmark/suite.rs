//! Runs `auto` on cases that each have a setting of their own.

use common::spec::Policy;
use rayon::prelude::*;
use serde::Serialize;
use sim::Measures;

use super::{
    BenchmarkArgs,
    setting::{PeerFigures, Setting, SuiteCase},
};
use crate::peers::Trials;

const HPA_DOWN_WINDOWS_S: [f64; 3] = [60.0, 300.0, 900.0];
const HPA_50: Policy = Policy::Hpa { target: 0.5, down_window_s: 300.0 };

#[derive(Serialize)]
struct CaseResult {
    #[serde(flatten)]
    setting: Setting,
    hours: f64,
    mean_rps: f64,
    auto: Measures,
    within_budget: bool,
    #[serde(flatten)]
    peers: PeerFigures,
    /// Our mean replicas ÷ the cheapest peer's.
    cost: Option<f64>,
    /// Our starts ÷ those of a stock HPA at 50%, counting none as one.
    starts_ratio: Option<f64>,
}

#[derive(Serialize)]
struct SuiteSummary {
    cases: usize,
    within_budget: usize,
    worst_budget_spent: f64,
    /// Geometric means, of the cases that have the figure.
    cost: Option<f64>,
    starts_ratio: Option<f64>,
}

pub(super) fn run(cases: Vec<SuiteCase>, args: &BenchmarkArgs) -> anyhow::Result<()> {
    let progress = output::progress("Simulating", cases.len() as u64);
    let results = cases.into_par_iter().with_max_len(1).map(|case| run_case(case, args));
    let results: Vec<CaseResult> = results.inspect(|_| progress.inc(1)).collect();
    progress.finish_and_clear();

    let summary = SuiteSummary {
        cases: results.len(),
        within_budget: results.iter().filter(|result| result.within_budget).count(),
        worst_budget_spent: results
            .iter()
            .map(|result| result.auto.budget_spent)
            .fold(0.0, f64::max),
        cost: geometric_mean(results.iter().filter_map(|result| result.cost)),
        starts_ratio: geometric_mean(results.iter().filter_map(|result| result.starts_ratio)),
    };
    let header = [
        "case",
        "objective",
        "replica",
        "balancer",
        "start",
        "budget spent",
        "replicas",
        "cost",
        "starts",
    ];
    let mut text = format!(
        "{}\n\nWithin budget on {} of {} cases; the worst spent {:.2} of its budget.",
        output::table(&header, 4, results.iter().map(CaseResult::cells)),
        summary.within_budget,
        summary.cases,
        summary.worst_budget_spent
    );
    if let Some(cost) = summary.cost {
        text += &format!("\nCost: {cost:.3} of the cheapest peer's.");
    }
    if let Some(ratio) = summary.starts_ratio {
        text += &format!("\nStarts: {ratio:.2} times those of a stock HPA at 50%.");
    }
    output::print_result(
        args.json,
        &serde_json::json!({ "cases": results, "summary": summary }),
        &text,
    )
}

pub(super) fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let logs: Vec<f64> = values.map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

fn run_case(SuiteCase { setting, traffic, peers }: SuiteCase, args: &BenchmarkArgs) -> CaseResult {
    let trials = Trials {
        ignored: None,
        setup: setting.setup(args.seed),
        traffic: &traffic,
        starts_settled: false,
        takes_short_cut: false,
        telemetry: args.telemetry,
        progress: output::ProgressBar::hidden(),
    };
    let peers = peers
        .or_else(|| (!args.no_peers).then(|| tune_peers(&setting, &trials)))
        .unwrap_or_default();
    let auto = trials.run(Policy::Auto).measures;
    CaseResult {
        setting,
        hours: traffic.duration_s() / 3_600.0,
        mean_rps: auto.requests as f64 / traffic.duration_s(),
        auto,
        within_budget: auto.keeps_objective(),
        peers,
        cost: peers.best_replicas.map(|best| auto.mean_replicas / best),
        starts_ratio: peers
            .hpa50_starts
            .map(|theirs| (auto.starts as f64).max(1.0) / theirs.max(1.0)),
    }
}

/// Each family's boldest setting within budget is found by bisection.
fn tune_peers(setting: &Setting, trials: &Trials<'_>) -> PeerFigures {
    let mut families = vec![(2..=setting.max).rev().map(Policy::Fixed).collect::<Vec<_>>()];
    families.extend(HPA_DOWN_WINDOWS_S.map(|down_window_s| {
        (1..=19).map(|step| Policy::Hpa { target: 0.05 * f64::from(step), down_window_s }).collect()
    }));
    // Knative's target is a share of the slots; these go from 0.05 to 13 requests for each core or slot.
    let per_server = setting.cores.map_or(1.0, |cores| cores / f64::from(setting.concurrency));
    families.push(
        (0..40)
            .map(|step| Policy::Kpa { target: 0.05 * 1.153f64.powi(step) * per_server })
            .collect(),
    );

    let mut best_replicas: Option<f64> = None;
    for cautious_first in families {
        let _ = cautious_first.partition_point(|policy| {
            let measures = trials.run(*policy).measures;
            if measures.keeps_objective()
                && best_replicas.is_none_or(|best| measures.mean_replicas < best)
            {
                best_replicas = Some(measures.mean_replicas);
            }
            measures.keeps_objective()
        });
    }
    PeerFigures { best_replicas, hpa50_starts: Some(trials.run(HPA_50).measures.starts as f64) }
}

impl CaseResult {
    fn cells(&self) -> Vec<String> {
        let Setting {
            case,
            concurrency,
            cores,
            balancer,
            cold_start_s,
            slo_ms,
            percentile,
            budget_pct,
            ..
        } = &self.setting;
        let figure =
            |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.2}"));
        vec![
            case.clone(),
            budget_pct.map_or(format!("{percentile}% in {slo_ms}ms"), |pct| {
                format!("p{percentile} in {slo_ms}ms, {pct}%")
            }),
            cores.map_or(format!("slots: {concurrency}"), |cores| format!("cores: {cores}")),
            serde_json::json!(balancer).as_str().unwrap_or_default().to_owned(),
            format!("{cold_start_s}s"),
            figure(Some(self.auto.budget_spent)),
            figure(Some(self.auto.mean_replicas)),
            figure(self.cost),
            figure(self.starts_ratio),
        ]
    }
}
