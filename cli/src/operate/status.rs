//! `simuscale status`.

use common::units::Seconds;
use coordinator::view::ServiceView;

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

pub(super) fn run(coordinator: &Coordinator) -> anyhow::Result<()> {
    let services: Vec<ServiceView> = coordinator.get("services")?;
    coordinator.print(&services, || {
        if services.is_empty() {
            return "No service has been heard of yet. `simuscale doctor` may say why.".to_owned();
        }
        output::text_table(&HEADER, services.iter().map(row))
            + "\n\nLatency and load cover the last 10 s, the budget the last hour."
    })
}

fn row(view: &ServiceView) -> Vec<String> {
    let objective = view.spec.objective;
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
        format!("p{} ≤ {}", objective.percentile, Seconds(objective.latency_s)),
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
