//! `simuscale fit`: from timings to a model file.

mod drawing;
pub(crate) mod infer;

use std::path::{Path, PathBuf};

use anyhow::Context;
use common::service_time::ServiceTime;
use formats::{
    timings::{ColumnArgs, Timings},
    traffic::LogArgs,
};
use serde_json::{Value, json};
use sim::fit::{self, Distances, Family, Score};

use crate::run_args::RunArgs;
use drawing::Drawing;

const MAX_COMPONENTS: usize = 16;
const QUANTILES: [(&str, f64); 4] = [("p10", 0.1), ("p50", 0.5), ("p90", 0.9), ("p99", 0.99)];
const DISTANCE_NAMES: [&str; 3] = ["Wasserstein", "Kolmogorov-Smirnov", "Mann-Whitney"];
const SPREAD_NAMES: [&str; 6] = ["ms", "mean", "p10", "p50", "p90", "p99"];

#[derive(clap::Args)]
pub struct FitArgs {
    /// A table, a list or a log of timings of requests that did not queue; `-` for standard input
    timings: String,
    #[command(flatten)]
    column: ColumnArgs,
    /// exponential, normal, lognormal, shifted-lognormal, pareto, mixture:N or empirical; repeat it to compare [default: all]
    #[arg(long = "family", value_name = "FAMILY", value_parser = family)]
    families: Vec<Family>,
    /// Write the model, for --service-time, scenarios and the configuration
    #[arg(long, value_name = "MODEL_FILE")]
    out: Option<PathBuf>,
    /// Draw the fit over the timings
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    log: LogArgs,
}

fn family(text: &str) -> Result<Family, String> {
    let mut known = Family::all().into_iter().chain((1..=MAX_COMPONENTS).map(Family::Mixture));
    known.find(|family| family.to_string().eq_ignore_ascii_case(text)).ok_or_else(|| {
        format!("use exponential, normal, lognormal, shifted-lognormal, pareto, empirical, or mixture:1 to mixture:{MAX_COMPONENTS}")
    })
}

pub(crate) fn run(args: &FitArgs) -> anyhow::Result<()> {
    output::ensure_distinct(
        Path::new(&args.timings),
        args.out.iter().chain(&args.plot).map(PathBuf::as_path),
    )?;
    let Timings { times_s, warm_up, skipped_lines } =
        args.column.read_with(&args.timings, &args.log)?;
    let families = if args.families.is_empty() { Family::all() } else { args.families.clone() };
    let scores = fit::compare(&times_s, &families, args.run.seed);
    let times_s = fit::sorted(times_s);
    let best = scores.iter().find_map(|score| Some((score, score.family.fit(&times_s)?)));
    let (best, model) = best.context("no family that was asked for can describe these timings")?;

    let drawing = Drawing::new(&times_s, &fit::model_sample(&model));
    args.plot.iter().try_for_each(|path| drawing.write_svg(path))?;
    args.out.iter().try_for_each(|path| output::write_file(path, &model.to_model_file()?))?;

    let describe = |score: &Score| json!({ "family": score.family.to_string(), "error": score.error, "distances": distances_json(&score.distances) });
    let mut document = model_json(&model);
    document["family"] = best.family.to_string().into();
    document["timings"] = times_s.len().into();
    document["warm_up"] = warm_up.into();
    document["skipped_lines"] = skipped_lines.into();
    document["held_out"] = scores.iter().map(describe).collect();
    let score_cells = |score: &Score| {
        [
            vec![score.family.to_string(), format!("{:.2}%", 100.0 * score.error)],
            distance_cells(&score.distances),
        ]
        .concat()
    };
    let text = [
        format!(
            "{} timings, after {warm_up} left out as warm-up. On held-out timings, {} fits best.",
            times_s.len(),
            best.family
        ),
        output::table(
            &[&["family", "error"][..], &DISTANCE_NAMES].concat(),
            1,
            scores.iter().map(score_cells),
        ),
        output::table(
            &SPREAD_NAMES,
            1,
            [sample_cells("timings", &times_s), model_cells("fit", &model)],
        ),
        drawing.to_text(),
    ];
    output::print_result(args.run.json, &document, &text.join("\n\n"))
}

fn mean_s(times_s: &[f64]) -> f64 {
    times_s.iter().sum::<f64>() / times_s.len() as f64
}

fn model_json(model: &ServiceTime) -> Value {
    let quantiles_ms: Value = QUANTILES
        .iter()
        .map(|(name, share)| (*name, 1e3 * fit::model_quantile(model, *share)))
        .collect();
    json!({ "mean_ms": 1e3 * model.mean_s(), "quantiles_ms": quantiles_ms })
}

fn distances_json(distances: &Distances) -> Value {
    json!({
        "wasserstein_ms": 1e3 * distances.wasserstein_s,
        "kolmogorov_smirnov": distances.kolmogorov_smirnov,
        "mann_whitney": distances.mann_whitney,
    })
}

fn distance_cells(distances: &Distances) -> Vec<String> {
    vec![
        format!("{:.3} ms", 1e3 * distances.wasserstein_s),
        format!("{:.3}", distances.kolmogorov_smirnov),
        format!("{:.3}", distances.mann_whitney),
    ]
}

fn spread_cells(name: &str, mean_s: f64, quantile_s: impl Fn(f64) -> f64) -> Vec<String> {
    let figures_s = [mean_s].into_iter().chain(QUANTILES.map(|(_, share)| quantile_s(share)));
    [name.to_owned()]
        .into_iter()
        .chain(figures_s.map(|seconds| format!("{:.2}", 1e3 * seconds)))
        .collect()
}

fn sample_cells(name: &str, sorted_s: &[f64]) -> Vec<String> {
    spread_cells(name, mean_s(sorted_s), |share| fit::quantile(sorted_s, share))
}

fn model_cells(name: &str, model: &ServiceTime) -> Vec<String> {
    spread_cells(name, model.mean_s(), |share| fit::model_quantile(model, share))
}
