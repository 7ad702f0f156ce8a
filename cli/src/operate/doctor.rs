//! `simuscale doctor`.

use std::{fmt::Display, process::ExitCode, time::Duration};

use common::{
    bus::Bus,
    config::{BusConfig, Config},
    state,
};
use coordinator::view::{NodeView, STALE_AFTER_S, ServiceView, SystemView};
use serde::Serialize;

use super::{client::Coordinator, watch::BusArgs};

const MAX_SKEW_S: f64 = 5.0;
/// No hour is planned to burn the budget faster than this.
const MAX_BURN_RATE: f64 = 6.0;
const LISTEN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {
    #[command(flatten)]
    coordinator: Coordinator,
    /// With --config or --nats, the bus is also tried from here
    #[command(flatten)]
    bus: BusArgs,
}

#[derive(Serialize)]
struct Checkup {
    check: &'static str,
    ok: bool,
    text: String,
}

#[derive(Default)]
struct Findings(Vec<Checkup>);

impl Findings {
    /// Adds a failed checkup for each problem or, if there is none, a passed one that says `if_well`.
    fn add(
        &mut self,
        check: &'static str,
        problems: impl IntoIterator<Item = String>,
        if_well: &str,
    ) {
        let before = self.0.len();
        self.0.extend(problems.into_iter().map(|problem| Checkup {
            check,
            ok: false,
            text: output::printable(&problem),
        }));
        if self.0.len() == before {
            self.0.push(Checkup { check, ok: true, text: if_well.to_owned() });
        }
    }

    fn add_damaged(&mut self, check: &'static str, paths: impl Iterator<Item = impl Display>) {
        let remedy = "is a damaged file that was set aside; what it held began afresh. Delete it \
            once you have no use for it";
        self.add(check, paths.map(|path| format!("{path} {remedy}")), "none has been set aside");
    }
}

pub(super) fn run(args: &DoctorArgs) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    if args.bus.config.is_some() || args.bus.nats.is_some() {
        // The client's own warning names the cause of a failed connection.
        common::process::init_logging(tracing::Level::WARN);
        match args.bus.settings() {
            Ok(settings) if settings.url.is_none() => {
                findings.add("configuration", None, "valid, with the in-process bus")
            }
            Ok(settings) => findings.add(
                "bus from here",
                try_bus(&settings)?,
                "connected, and SimuScale's messages pass",
            ),
            Err(error) => findings.add("configuration", [format!("{error:#}")], ""),
        }
    }
    if let Some(Ok(config)) = args.bus.config.as_deref().map(Config::load) {
        let damaged = state::damaged_files(&config.state_dir);
        findings.add_damaged("state here", damaged.iter().map(|path| path.display()));
    }
    let api = &args.coordinator;
    match api.get("system").and_then(|system| {
        Ok((system, api.get::<Vec<_>>("nodes")?, api.get::<Vec<_>>("services")?))
    }) {
        Ok((system, nodes, services)) => examine(&mut findings, &system, &nodes, &services),
        Err(error) => findings.add("coordinator", [format!("{error:#}")], ""),
    }
    let line = |finding: &Checkup| {
        format!(
            "{} {:14} {}\n",
            if finding.ok { "ok  " } else { "FAIL" },
            finding.check,
            finding.text
        )
    };
    api.print(&findings.0, || findings.0.iter().map(line).collect())?;
    Ok(if findings.0.iter().all(|finding| finding.ok) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn try_bus(settings: &BusConfig) -> anyhow::Result<Option<String>> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let bus = match Bus::open(settings, "simuscale-doctor").await {
            Ok(bus) => bus,
            Err(error) => return Ok(Some(format!("{error:#}"))),
        };
        // One for each role, since a role's credentials may allow only its own.
        let mut heard = bus.subscribe(["simuscale.>", "simuscale.decision.>"].map(str::to_owned));
        Ok(match tokio::time::timeout(LISTEN, heard.recv()).await {
            Ok(Some(_)) => None,
            _ if bus.is_connected() => Some("connected, but nothing was heard; start a role, or use an operator's credentials".to_owned()),
            _ => Some("cannot connect; check bus.url, the credentials and bus.ca_file, and that nats-server runs".to_owned()),
        })
    })
}

fn examine(
    findings: &mut Findings,
    system: &SystemView,
    nodes: &[NodeView],
    services: &[ServiceView],
) {
    if system.starting {
        return findings.add("coordinator", system.problems.iter().take(1).cloned(), "");
    }
    let unwritable = "history cannot be written; free disk space under its state_dir or, if there is \
        enough, see the coordinator's log";
    let panics = format!(
        "a tuner has panicked {} times, and started afresh; report the lines in the coordinator's log",
        system.tuner_panics
    );
    findings.add(
        "coordinator",
        (!system.history_writable)
            .then(|| unwritable.to_owned())
            .into_iter()
            .chain((system.tuner_panics > 0).then_some(panics)),
        "answers, and writes history",
    );
    findings.add_damaged("state files", system.damaged_files.iter());
    findings.add(
        "bus",
        (!system.bus_connected)
            .then(|| "the coordinator is not connected; check its bus.url and log".to_owned()),
        "the coordinator is connected",
    );

    // Each as (who, age, skew, refused publishes).
    let autoscalers = system.clusters.iter().map(|cluster| {
        (
            format!("the autoscaler of {}", cluster.name),
            cluster.age_s,
            cluster.skew_s,
            cluster.refused_publishes,
        )
    });
    let agents = nodes.iter().map(|node| {
        (
            format!("the agent on {}/{}", node.cluster, node.name),
            node.age_s,
            node.skew_s,
            node.refused_publishes,
        )
    });
    let everyone = || {
        autoscalers.clone().chain(agents.clone()).chain([(
            "the coordinator".to_owned(),
            0.0,
            0.0,
            system.refused_publishes,
        )])
    };
    let refused = everyone().filter(|role| role.3 > 0);
    findings.add(
        "permissions",
        refused.map(|role| {
            format!(
                "NATS refused {} publishes of {}; compare its user with configs/nats",
                role.3, role.0
            )
        }),
        "no role that is heard has had a publish refused",
    );
    let skewed = everyone().filter(|role| role.2.abs() > MAX_SKEW_S);
    findings.add(
        "clocks",
        skewed.map(|role| {
            format!("the clock of {} is off by {:+.0} s; enable NTP there", role.0, role.2)
        }),
        "within 5 s of each other",
    );

    let silent = |role: (String, f64, f64, u64)| {
        (role.1 > STALE_AFTER_S).then(|| {
            format!(
                "{} has been silent for {}; check that it runs and reaches the bus",
                role.0,
                output::rough_span(role.1)
            )
        })
    };
    let none = system
        .clusters
        .is_empty()
        .then(|| "none is heard; start one, and check its log for refused publishes".to_owned());
    findings.add(
        "autoscalers",
        autoscalers.clone().filter_map(silent).chain(none),
        &format!("{} heard", system.clusters.len()),
    );
    // The clusters also count the nodes of other shards.
    let is_any_heard = system.clusters.iter().any(|cluster| cluster.nodes > 0)
        || services.iter().any(|service| service.rps.is_some());
    let none = (!is_any_heard).then(|| "none is heard; start one with the autoscaler's `cluster`, and check its log for refused publishes".to_owned());
    findings.add(
        "agents",
        agents.clone().filter_map(silent).chain(none),
        &format!("nodes heard: {}", nodes.len()),
    );

    let troubles = services.iter().flat_map(|view| {
        let down =
            view.down.then_some("no replica is ready; check its command or image, and its log");
        let conditions =
            view.conditions.iter().map(|condition| &condition.explanation).chain(&view.notes);
        let all = down.into_iter().chain(conditions.map(String::as_str));
        all.map(|trouble| format!("{}/{}: {trouble}", view.cluster, view.service))
    });
    findings.add(
        "targets",
        troubles,
        &format!("no condition is raised; services: {}", services.len()),
    );
    let judged = || {
        services
            .iter()
            .filter(|view| view.account.is_some_and(|account| account.good_pct.is_some()))
    };
    if judged().next().is_some() {
        findings.add(
            "budgets",
            judged().filter_map(budget_trouble),
            &format!(
                "none is overspent or burning fast; services with requests seen: {}",
                judged().count()
            ),
        );
    }
}

fn budget_trouble(view: &ServiceView) -> Option<String> {
    let account = view.account?;
    let trouble = match (account.budget_left_pct?, account.burn_rate_1h) {
        (left_pct, _) if left_pct < 0.0 => format!("is overspent by {:.0}%", -left_pct),
        (_, Some(rate)) if rate > MAX_BURN_RATE => format!("has burned at {rate:.0}× for an hour"),
        _ => return None,
    };
    let name = format!("{}/{}", view.cluster, view.service);
    Some(format!("{name}: the budget {trouble}; `simuscale explain {name}` says what limits it"))
}
