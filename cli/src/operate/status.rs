//! `simuscale status`.

use common::units::Seconds;
use coordinator::view::{Health, ServiceView, SystemView};

use super::{
    client::Coordinator,
    text::{self, UNKNOWN},
};

const HEADER: [&str; 10] = [
    "SERVICE",
    "OBJECTIVE",
    "",
    "LATENCY",
    "BUDGET LEFT",
    "LOAD",
    "REPLICAS",
    "THRESHOLDS",
    "AGE",
    "NOTES",
];

/// Shown after the budget left, if any objective is on requests.
const ACCOUNT_HEADER: [&str; 3] = ["GOOD", "BURN RATE", "SEEN"];
const ACCOUNT_AT: usize = 5;

pub(super) fn run(coordinator: &Coordinator) -> anyhow::Result<()> {
    let services: Vec<ServiceView> = coordinator.get("services")?;
    let system: SystemView = coordinator.get("system")?;
    coordinator.print(&services, || {
        [table(&services), problems(&system, &services)].join("\n\n").trim().to_owned()
    })
}

fn table(services: &[ServiceView]) -> String {
    if services.is_empty() {
        return "No decision has been heard yet. `simuscale doctor` may say why.".to_owned();
    }
    if services.iter().all(|view| view.account.is_none()) {
        return output::text_table(&HEADER, services.iter().map(row))
            + "\n\nLatency and load cover the last 10 s, the budget the last hour.";
    }
    let header = [&HEADER[..ACCOUNT_AT], &ACCOUNT_HEADER, &HEADER[ACCOUNT_AT..]].concat();
    output::text_table(&header, services.iter().map(row_with_account))
        + "\n\nLatency and load cover the last 10 s, and the burn rate the last hour. The budget and the good\n\
           requests cover what was seen of the window; a budget of seconds covers the last hour."
}

fn problems(system: &SystemView, services: &[ServiceView]) -> String {
    let heard = services.iter().map(|view| (&view.cluster, &view.service, Health::of(view)));
    let absent =
        system.absent_services.iter().map(|it| (&it.cluster, &it.service, it.health.clone()));
    let of_services = heard.chain(absent).filter(|(.., health)| !health.problems.is_empty()).map(
        |(cluster, service, health)| format!("{cluster}/{service}: {}", health.problems.join(" ")),
    );
    system
        .problems
        .iter()
        .cloned()
        .chain(of_services)
        .map(|line| output::printable(&line) + "\n")
        .collect()
}

fn row_with_account(view: &ServiceView) -> Vec<String> {
    let cells = view.account.map_or_else(Default::default, |account| {
        [
            text::good_share(&account),
            text::burn_rate(account.burn_rate_1h),
            text::seen_of_window(&account),
        ]
    });
    let row = row(view);
    [&row[..ACCOUNT_AT], &cells, &row[ACCOUNT_AT..]].concat()
}

fn row(view: &ServiceView) -> Vec<String> {
    let (percentile, latency) =
        (view.spec.objective.percentile, Seconds(view.spec.objective.latency_s));
    let share = if view.spec.counts_requests() {
        format!("{percentile}%")
    } else {
        format!("p{percentile}")
    };
    let thresholds = view.thresholds.as_ref().map(|thresholds| {
        let age = thresholds
            .age_s
            .map_or(String::new(), |age_s| format!(", {} old", output::rough_span(age_s)));
        format!("{} (v{}{age})", thresholds.text, thresholds.version)
    });
    let conditions = view.conditions.iter().map(|condition| output::printable(&condition.name));
    let wanted = if view.writes { "wanted" } else { "advised" };
    vec![
        format!("{}/{}", view.cluster, view.service),
        format!("{share} ≤ {latency}"),
        text::is_objective_met(view).to_owned(),
        text::milliseconds(view.percentile_s),
        view.budget_left_pct.map_or(UNKNOWN.to_owned(), |left_pct| format!("{left_pct:.0}%")),
        view.rps.map_or(UNKNOWN.to_owned(), |rps| format!("{rps:.1}/s")),
        format!("{} ready, {} {wanted}", view.replicas.ready, view.desired_replicas),
        thresholds.unwrap_or_else(|| view.spec.policy.to_string()),
        format!("{}{}", output::rough_span(view.age_s), if view.stale { " STALE" } else { "" }),
        text::overrulings(view).into_iter().chain(conditions).collect::<Vec<_>>().join(", "),
    ]
}
