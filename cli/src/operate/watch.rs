//! `simuscale watch`.

use std::{io::Write, path::PathBuf};

use anyhow::ensure;
use common::{
    bus::{Bus, Delivery},
    config::{BusConfig, Config},
    message::{
        self, Assignment, ClusterStatus, Decision, Message, NodeReport, Overrides, Refusal, Report,
        Thresholds,
    },
    process,
};
use output::printable;
use serde_json::{Value, json};

use super::text::milliseconds;

#[derive(clap::Args)]
pub(crate) struct WatchArgs {
    /// Such as 'simuscale.decision.>'; `*` is one token and `>` the rest
    #[arg(default_value = "simuscale.>")]
    subject: String,
    #[command(flatten)]
    bus: BusArgs,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    /// End after this many messages
    #[arg(long)]
    count: Option<u64>,
}

#[derive(clap::Args)]
pub(super) struct BusArgs {
    /// Take the bus and its credentials from this file
    #[arg(long)]
    pub(super) config: Option<PathBuf>,
    /// The NATS server [default: the file's, or nats://127.0.0.1:4222]
    #[arg(long, value_name = "URL")]
    pub(super) nats: Option<String>,
}

impl BusArgs {
    pub(super) fn settings(&self) -> anyhow::Result<BusConfig> {
        let from_file =
            self.config.as_deref().map(Config::load).transpose()?.map(|config| config.bus);
        let mut settings = from_file.unwrap_or(BusConfig {
            url: Some("nats://127.0.0.1:4222".to_owned().into()),
            ..BusConfig::default()
        });
        settings.url = self.nats.clone().map(Into::into).or(settings.url);
        Ok(settings)
    }
}

pub(super) fn run(args: &WatchArgs) -> anyhow::Result<()> {
    process::init_logging(tracing::Level::WARN);
    let settings = args.bus.settings()?;
    ensure!(
        settings.url.is_some(),
        "this configuration uses the in-process bus, which only its own process can see; set bus.url"
    );
    let is_token = |token: &str| !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic());
    ensure!(
        args.subject.split('.').all(is_token),
        "{:?} is not a subject: join tokens with dots, without spaces",
        args.subject
    );
    tokio::runtime::Runtime::new()?.block_on(async {
        let bus = Bus::open(&settings, "simuscale-watch").await?;
        let mut deliveries = bus.subscribe([args.subject.clone()]);
        for _ in 0..args.count.unwrap_or(u64::MAX) {
            let Some(delivery) = deliveries.recv().await else { break };
            let line = if args.json { as_json(&delivery).to_string() } else { as_text(&delivery) };
            writeln!(std::io::stdout(), "{line}")?;
        }
        Ok(())
    })
}

fn as_json(delivery: &Delivery) -> Value {
    match message::parse::<Value>(&delivery.payload) {
        Ok(message) => json!({ "subject": delivery.subject, "message": message }),
        Err(why) => json!({ "subject": delivery.subject, "refused": why.to_string() }),
    }
}

fn as_text(delivery: &Delivery) -> String {
    fn with<M: Message>(
        delivery: &Delivery,
        describe: impl FnOnce(M) -> String,
    ) -> Result<String, Refusal> {
        message::decode(&delivery.subject, &delivery.payload).map(describe)
    }
    let summary = match message::subject_kind(&delivery.subject) {
        "service" if delivery.subject.starts_with("simuscale.telemetry.") => {
            with(delivery, describe_report)
        }
        "service" => with(delivery, describe_decision),
        "node" => with(delivery, |node: NodeReport| {
            let used =
                node.usage.cpu_cores.map_or("unknown".to_owned(), |cores| format!("{cores:.2}"));
            format!("CPU {used} of {} cores", node.cpu_cores)
        }),
        "replicas" => with(delivery, |assignment: Assignment| {
            let replicas: u64 =
                assignment.nodes.values().flatten().map(|quota| u64::from(quota.replicas)).sum();
            format!(
                "v{}: {replicas} replicas on {} nodes, {} routes",
                assignment.version,
                assignment.nodes.len(),
                assignment.routes.len()
            )
        }),
        "cluster" => with(delivery, |status: ClusterStatus| {
            format!("{} nodes, {} services", status.nodes.len(), status.services.len())
        }),
        "thresholds" => with(delivery, |thresholds: Thresholds| {
            format!("v{}: {}", thresholds.version, thresholds.tuning)
        }),
        "overrides" => with(delivery, |overrides: Overrides| {
            format!("v{}: {}", overrides.version, json!(overrides.orders))
        }),
        _ => message::parse::<Value>(&delivery.payload)
            .map(|message| format!("{:.200}", message.to_string())),
    };
    let summary =
        summary.unwrap_or_else(|why| format!("refused: {why}, {} bytes", delivery.payload.len()));
    printable(&format!(
        "{} {}  {summary}",
        jiff::Timestamp::now().strftime("%H:%M:%S%.3fZ"),
        delivery.subject
    ))
}

fn describe_report(report: Report) -> String {
    let traffic = report.traffic.map(|traffic| {
        let mut latency = common::Sketch::default();
        traffic.finished.iter().for_each(|cohort| latency.merge(&cohort.latency));
        format!(
            "{} requests, {} failed, {} open, p95 {}",
            traffic.arrivals,
            traffic.failed,
            traffic.in_flight,
            milliseconds(latency.quantile_s(0.95))
        )
    });
    let parts = [
        traffic,
        report.runner.map(|runner| format!("runs {} replicas", runner.replicas.len())),
        report.leaving.then(|| "leaving".to_owned()),
    ];
    format!(
        "#{} {}",
        report.stamp.sequence,
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    )
}

fn describe_decision(decision: Decision) -> String {
    let verdict = decision.step.verdict;
    let conditions: String =
        verdict.conditions.iter().map(|condition| format!(" [{}]", condition.name())).collect();
    format!(
        "{} → {} at {:.0} requests/s: {}{conditions}",
        verdict.previous,
        verdict.replicas,
        decision.step.observation.rps,
        verdict.reason.explanation()
    )
}
