//! Makes up a cluster from drawn settings, on which a survey's advice can be scored. See `docs/survey.md`.
//!
//! Each service is simulated request by request under a stock HPA. `truth.csv` gets what the targets
//! round the best one really cost and, with `--survey`, what the advised target and `auto` do.

use std::{collections::BTreeMap, fmt::Write, path::PathBuf};

use anyhow::Context;
use clap::Parser;
use common::{Sketch, spec::Policy};
use rayon::prelude::*;
use serde_json::Value;
use sim::{Measures, Setup, Traffic};

const SERVICES: usize = 12;
const TODAYS_TARGETS_PCT: [u32; 4] = [40, 50, 60, 70];
const HISTOGRAMS: [(&str, &str); 3] = [
    ("ingress-nginx", "0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10"),
    ("istio", "0.0005 0.001 0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 30 60"),
    ("opentelemetry", "0.005 0.01 0.025 0.05 0.075 0.1 0.25 0.5 0.75 1 2.5 5 7.5 10"),
];

#[derive(Parser)]
struct Args {
    folder: PathBuf,
    /// A folder of traces [default: the built-in patterns]
    #[arg(long)]
    traces: Option<PathBuf>,
    #[arg(long, default_value = "1")]
    seed: u64,
    /// What `survey --json` printed for this cluster
    #[arg(long)]
    survey: Option<PathBuf>,
    /// With --survey, also run `auto`, as the target 0
    #[arg(long)]
    auto: bool,
}

struct Service {
    number: usize,
    setup: Setup,
    traffic: Traffic,
}

impl Service {
    fn path(&self) -> String {
        format!("drawn/s{:02}", self.number)
    }

    fn under(&self, target_pct: u32) -> anyhow::Result<Setup> {
        let mut setup = self.setup.clone();
        setup.spec.policy = match target_pct {
            0 => Policy::Auto,
            pct => format!("hpa:{pct}%").parse().map_err(anyhow::Error::msg)?,
        };
        Ok(setup)
    }

    /// Runs a target, and adds its row to `truth`.
    fn measure(&self, target_pct: u32, truth: &mut String) -> anyhow::Result<Measures> {
        let run = sim::run(&self.under(target_pct)?, &self.traffic, |_| {});
        writeln!(
            truth,
            "{},{target_pct},{:.2},{:.3}",
            self.path(),
            run.mean_replicas,
            run.budget_spent
        )?;
        Ok(run)
    }

    /// The rows of a bisection for the highest target that keeps the objective.
    fn truth(&self) -> anyhow::Result<String> {
        let (mut truth, mut kept, mut missed) = (String::new(), 1, 19);
        while missed - kept > 1 {
            let middle = u32::midpoint(kept, missed);
            let is_kept = self.measure(5 * middle, &mut truth)?.keeps_objective();
            if is_kept { kept = middle } else { missed = middle }
        }
        Ok(truth)
    }

    /// A row for each minute.
    fn history(&self, target_pct: u32, edges: &str) -> anyhow::Result<String> {
        let edges_s = edges.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let setup = Setup { wants_latencies: true, ..self.under(target_pct)? };
        let mut rows = "replicas,ready,busy_s,latency_sum_s,buckets\n".to_owned();
        let (mut latencies, mut busy_s, mut failed) = (Sketch::default(), 0.0, 0.0f64);
        sim::run(&setup, &self.traffic, |second| {
            let seen = &second.step.observation;
            latencies.merge(&seen.latency);
            failed += seen.failed_rps;
            busy_s += seen.cpu.map_or(0.0, |cpu| cpu.mean_share * f64::from(cpu.replicas));
            if second.start_s % 60.0 == 59.0 {
                latencies.record_many(1.01 * setup.spec.timeout_s, failed.round() as u32);
                let count = latencies.count() as f64;
                let within = edges_s.iter().map(|edge_s| latencies.count_within(*edge_s).round());
                let within: Vec<f64> = [0.0].into_iter().chain(within).chain([count]).collect();
                let buckets: Vec<_> =
                    within.windows(2).map(|it| (it[1] - it[0]).to_string()).collect();
                let (ready, sum_s) =
                    (seen.replicas.ready, count * latencies.mean_s().unwrap_or(0.0));
                let replicas = second.replicas.max(ready);
                rows +=
                    &format!("{replicas},{ready},{busy_s:.2},{sum_s:.3},{}\n", buckets.join(" "));
                (latencies, busy_s, failed) = (Sketch::default(), 0.0, 0.0);
            }
        });
        Ok(rows)
    }
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let drawn = offline::drawn_settings(args.traces.as_deref(), args.seed)?;
    let drawn =
        drawn.filter(|it| it.as_ref().map_or(true, |(setup, _)| setup.spec.counts_requests()));
    let services = drawn.take(SERVICES).enumerate();
    let services =
        services.map(|(number, it)| it.map(|(setup, traffic)| Service { number, setup, traffic }));
    let services = services.collect::<anyhow::Result<Vec<_>>>()?;
    match &args.survey {
        None => write_cluster(&args, &services),
        Some(path) => {
            add_advised(&args, &services, &serde_json::from_slice(&std::fs::read(path)?)?)
        }
    }
}

fn write_cluster(args: &Args, services: &[Service]) -> anyhow::Result<()> {
    std::fs::create_dir_all(&args.folder)?;
    let write = |name: &str, text: &str| output::write_file(&args.folder.join(name), text);
    let mut listing =
        "namespace,name,histogram,edges_s,cpu_request,cpu_limit,hpa_target_pct,max,cold_start_s,replica\n"
            .to_owned();
    let mut objectives = "service,latency,target\n".to_owned();
    for service @ Service { number, setup, .. } in services {
        let (Setup { spec, replica, .. }, (histogram, edges)) = (setup, HISTOGRAMS[number % 3]);
        let target_pct = TODAYS_TARGETS_PCT[number % 4];
        write(&format!("s{number:02}.csv"), &service.history(target_pct, edges)?)?;
        let cpu = replica.cores.map_or("0.5,".to_owned(), |cores| format!("{cores},{cores}"));
        let truth = format!(
            "{} slots {:?} {:.4} s",
            replica.slots,
            spec.balancer,
            setup.service_time.mean_s()
        );
        let (max, startup_s, objective) = (spec.max_replicas, replica.startup_s, spec.objective);
        writeln!(
            listing,
            "drawn,s{number:02},{histogram},{edges},{cpu},{target_pct},{max},{startup_s},{truth}"
        )?;
        writeln!(
            objectives,
            "{},{}s,{}%",
            service.path(),
            objective.latency_s,
            objective.percentile
        )?;
    }
    let truth = services.par_iter().map(Service::truth).collect::<anyhow::Result<String>>()?;
    write("services.csv", &listing)?;
    write("objectives.csv", &objectives)?;
    write("truth.csv", &format!("service,hpa_target_pct,mean_replicas,budget_spent\n{truth}"))
}

fn add_advised(args: &Args, services: &[Service], survey: &Value) -> anyhow::Result<()> {
    let path = args.folder.join("truth.csv");
    let known = std::fs::read_to_string(&path)?;
    let found = survey["services"].as_array().context("that is no survey")?.iter();
    let advised: BTreeMap<_, _> = found
        .filter_map(|it| {
            Some((it["name"].as_str()?, it["advice"]["hpa_target_pct"].as_u64()? as u32))
        })
        .collect();
    let missing_rows = |service: &Service| {
        let (mut rows, name) = (String::new(), format!("s{:02}", service.number));
        for target_pct in advised.get(&*name).copied().into_iter().chain(args.auto.then_some(0)) {
            if !known.contains(&format!("{},{target_pct},", service.path())) {
                service.measure(target_pct, &mut rows)?;
            }
        }
        Ok(rows)
    };
    let added = services.par_iter().map(missing_rows).collect::<anyhow::Result<String>>()?;
    output::write_file(&path, &(known + &added))
}
