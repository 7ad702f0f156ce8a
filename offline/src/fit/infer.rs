//! `simuscale infer`: each service's model, from the end-to-end times of their chain.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use common::Name;
use serde_json::{Value, json};
use sim::fit::{self, Distance, Family, Inference, Inferred, Swarm};

use super::{
    ColumnArgs, DISTANCE_NAMES, Drawing, SPREAD_NAMES, distance_cells, distances_json, mean_s,
    model_cells, model_json, sample_cells,
};
use crate::run_args::RunArgs;

const MAX_SERVICES: usize = 32;

#[derive(clap::Args)]
pub struct InferArgs {
    /// The chain's end-to-end timings
    end_to_end: String,
    /// A service of the chain, with its own timings if there are any; repeat it, in the chain's order
    #[arg(long = "service", value_name = "NAME[=TIMINGS]", required = true, value_parser = service)]
    services: Vec<(Name, Option<String>)>,
    #[command(flatten)]
    column: ColumnArgs,
    /// The requests a second at which the timings were taken [default: requests did not overlap]
    #[arg(long)]
    rate: Option<f64>,
    /// The family of every service, as for `fit`
    #[arg(long, default_value = "mixture:3", value_parser = super::family)]
    family: Family,
    /// wasserstein, ks or mann-whitney
    #[arg(long, default_value = "wasserstein", value_parser = distance)]
    distance: Distance,
    /// How many guesses the search moves at once
    #[arg(long, default_value_t = Swarm::default().particles)]
    particles: usize,
    /// How often the search moves them
    #[arg(long, default_value_t = Swarm::default().iterations)]
    iterations: usize,
    /// How far particles jump
    #[arg(long, default_value_t = Swarm::default().alpha)]
    alpha: f64,
    /// Write NAME.json, a model file, for each service
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Draw the simulated times over the observed ones
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

fn service(text: &str) -> Result<(Name, Option<String>), String> {
    let (name, path) =
        text.split_once('=').map_or((text, None), |(name, path)| (name, Some(path.to_owned())));
    Ok((name.parse()?, path))
}

fn distance(text: &str) -> Result<Distance, String> {
    match text.to_lowercase().as_str() {
        "wasserstein" => Ok(Distance::Wasserstein),
        "ks" | "kolmogorov-smirnov" => Ok(Distance::KolmogorovSmirnov),
        "mann-whitney" => Ok(Distance::MannWhitney),
        _ => Err("use wasserstein, ks or mann-whitney".to_owned()),
    }
}

impl InferArgs {
    fn validate(&self) -> anyhow::Result<()> {
        ensure!(self.services.len() <= MAX_SERVICES, "give at most {MAX_SERVICES} services");
        let names: std::collections::BTreeSet<_> =
            self.services.iter().map(|service| &service.0).collect();
        ensure!(names.len() == self.services.len(), "--service: give each another name");
        ensure!((2..=1_000).contains(&self.particles), "--particles: give 2 to 1000");
        ensure!(self.iterations <= 10_000, "--iterations: give at most 10000");
        ensure!((0.01..=2.0).contains(&self.alpha), "--alpha: give 0.01 to 2");
        ensure!(
            self.rate.is_none_or(|rps| (1e-3..=1e6).contains(&rps)),
            "--rate: give 0.001 to 1000000"
        );
        output::ensure_distinct(Path::new(&self.end_to_end), self.plot.as_deref())
    }
}

pub(crate) fn run(args: &InferArgs) -> anyhow::Result<()> {
    args.validate()?;
    let observed_s = fit::sorted(args.column.read(&args.end_to_end)?.times_s);
    let read_own =
        |path: &String| args.column.without_column().read(path).map(|timings| timings.times_s);
    let own_times_s =
        args.services.iter().map(|service| service.1.as_ref().map(read_own).transpose());
    let inference = Inference {
        end_to_end_s: &observed_s,
        own_times_s: &own_times_s.collect::<anyhow::Result<Vec<_>>>()?,
        rps: args.rate,
        family: args.family,
        distance: args.distance,
        swarm: Swarm { particles: args.particles, iterations: args.iterations, alpha: args.alpha },
        seed: args.run.seed,
    };
    if args.services.iter().filter(|service| service.1.is_none()).count() > 1 {
        eprintln!(
            "Several services have no timings of their own, so only their sum is known, not each one's part."
        );
    }
    let Inferred { chain, simulated_s, distances, distances_at_start } = inference
        .run()
        .with_context(|| format!("the family {} cannot describe these timings", args.family))?;

    let named = || args.services.iter().map(|service| &service.0).zip(&chain.services);
    let drawing = Drawing::new(&observed_s, &simulated_s);
    args.plot.iter().try_for_each(|path| drawing.write_svg(path))?;
    if let Some(dir) = &args.out {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        named().try_for_each(|(name, model)| {
            output::write_file(&dir.join(format!("{name}.json")), &model.to_model_file()?)
        })?;
    }

    let wasserstein_pct = 100.0 * distances.wasserstein_s / mean_s(&observed_s);
    let services: Value =
        named().map(|(name, model)| (name.to_string(), model_json(model))).collect();
    let document = json!({
        "services": services, "overhead_ms": 1e3 * chain.overhead_s, "wasserstein_pct_of_mean": wasserstein_pct,
        "held_out": distances_json(&distances), "held_out_at_start": distances_json(&distances_at_start),
    });
    let wholes = [
        sample_cells("observed chain", &observed_s),
        sample_cells("simulated chain", &simulated_s),
    ];
    let judged = [("direct fits", distances_at_start), ("inferred", distances)];
    let text = [
        format!(
            "The chain matches held-out timings within {wasserstein_pct:.2}% of their mean, with {:.2} ms between the services.",
            1e3 * chain.overhead_s
        ),
        output::table(
            &[&[""][..], &DISTANCE_NAMES].concat(),
            1,
            judged.map(|(name, found)| [vec![name.to_owned()], distance_cells(&found)].concat()),
        ),
        output::table(
            &SPREAD_NAMES,
            1,
            named().map(|(name, model)| model_cells(name, model)).chain(wholes),
        ),
        drawing.to_text(),
    ];
    output::print_result(args.run.json, &document, &text.join("\n\n"))
}
