//! A survey in words and as a table, for the terminal and the report.

use std::collections::BTreeMap;

use common::units::Seconds;

use crate::{
    estimate::Estimate,
    finding::{Finding, Survey, Total, Totals},
    verdict::Verdict,
};

/// A note that more services share is not followed by all of their names.
const MAX_NAMED: usize = 12;

pub(crate) fn describe(survey: &Survey) -> String {
    let (header, rows) = table(survey);
    let table = (!rows.is_empty()).then(|| output::table(&header, 3, rows) + "\n" + LEGEND);
    let parts = [
        table.unwrap_or_default(),
        summary(survey).join("\n"),
        section("Notes", notes(survey)),
        section("Left out", left_out(survey)),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(crate) const LEGEND: &str = "RAN, ADVISED and AUTO are replica-hours. The last two are simulated, with their range. \
    \"Likely\" is where the objective falls inside a bucket, or failures may have gone unseen.";

fn section(title: &str, lines: Vec<String>) -> String {
    if lines.is_empty() { String::new() } else { format!("{title}:\n- {}", lines.join("\n- ")) }
}

fn figure(value: f64) -> String {
    let decimals = if value.abs() >= 20.0 {
        0
    } else if value.abs() >= 2.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

pub(crate) fn ranged(estimate: Estimate) -> String {
    match [estimate.value, estimate.low, estimate.high].map(figure) {
        [value, low, high] if low == high => value,
        [value, low, high] => format!("{value} ({low} to {high})"),
    }
}

fn verdict(service: &Finding) -> String {
    let word = match service.verdict {
        Verdict::Kept => "kept",
        Verdict::LikelyKept => "likely kept",
        Verdict::Unknown => "unknown",
        Verdict::LikelyMissed => "likely MISSED",
        Verdict::Missed => "MISSED",
    };
    format!("{word}, {:.0}% spent", 100.0 * service.ran.likely.budget_spent)
}

pub(crate) fn table(survey: &Survey) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let is_priced = survey.totals.ran.cost.is_some();
    let mut header =
        vec!["SERVICE", "OBJECTIVE", "BUDGET", "HOURS", "HPA TARGET", "RAN", "ADVISED", "AUTO"];
    if is_priced {
        header.extend(["COST", "ADVISED COST", "AUTO COST"]);
    }
    let row = |service: &Finding| {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        let objective = &service.objective;
        let todays = if objective.is_todays { " (today's)" } else { "" };
        let today = service.hpa_target_pct.map_or("none".to_owned(), |pct| format!("{pct}%"));
        let advised = service.advice.map(|advice| format!(" -> {}%", advice.hpa_target_pct));
        let mut row = vec![
            service.path(),
            format!("{}% in {}{todays}", objective.target_pct, Seconds(objective.latency_ms / 1e3)),
            verdict(service),
            figure(service.hours),
            today + &advised.unwrap_or_default(),
        ];
        let outcomes = [Some(service.ran), service.advice.map(|it| it.outcome), service.auto];
        row.extend(outcomes.map(|it| or_dash(it.map(|it| ranged(it.replica_hours())))));
        if is_priced {
            row.extend(outcomes.map(|it| or_dash(it.and_then(|it| it.cost()).map(ranged))));
        }
        row
    };
    (header, survey.services.iter().map(row).collect())
}

/// Apart for those that kept their objective and those that did not, since the second may need more.
pub(crate) fn summary(survey: &Survey) -> Vec<String> {
    let mut lines = Vec::new();
    let groups: [(&[Verdict], _); 3] = [
        (&[Verdict::Kept, Verdict::LikelyKept], "kept"),
        (&[Verdict::Unknown], "may have missed"),
        (&[Verdict::LikelyMissed, Verdict::Missed], "missed"),
    ];
    for (verdicts, verb) in groups {
        let group = survey.services.iter().filter(|service| verdicts.contains(&service.verdict));
        let (count, totals) = (group.clone().count(), Totals::of(group.clone()));
        if count == 0 {
            continue;
        }
        let (all, ran) = (survey.services.len(), totals.ran.replica_hours.value);
        let cost = |total: &Total| total.cost.map(|cost| format!(", costing {}", ranged(cost)));
        lines.push(format!(
            "{count} of {all} services {verb} the objective, on {} replica-hours{}.",
            figure(ran),
            cost(&totals.ran).unwrap_or_default()
        ));
        let others = [
            (
                "The advised targets",
                &totals.advice,
                group.clone().filter(|it| it.advice.is_some()).count(),
            ),
            ("`auto`", &totals.auto, group.filter(|it| it.auto.is_some()).count()),
        ];
        for (name, total, covered) in others.into_iter().filter(|other| other.2 > 0) {
            let change = total.replica_hours.map(|hours| 100.0 * (hours / ran.max(1e-9) - 1.0));
            lines.push(format!(
                "  {name}, for {covered} of them, would change that by {:+.0}% ({:+.0}% to {:+.0}%){}.",
                change.value,
                change.low,
                change.high,
                cost(total).unwrap_or_default()
            ));
        }
    }
    lines
}

/// Each sentence once, with the services that it is about.
fn grouped<'a>(remarks: impl Iterator<Item = (String, &'a String)>) -> Vec<String> {
    let mut services_by_remark = BTreeMap::<&String, Vec<String>>::new();
    for (service, remark) in remarks {
        services_by_remark.entry(remark).or_default().push(service);
    }
    let line = |(remark, mut services): (&String, Vec<String>)| {
        let more = services.split_off(services.len().min(MAX_NAMED)).len();
        services.extend((more > 0).then(|| format!("and {more} more, which --json names")));
        format!("{}: {remark}", services.join(", "))
    };
    services_by_remark.into_iter().map(line).collect()
}

fn notes(survey: &Survey) -> Vec<String> {
    let services = survey.services.iter();
    grouped(services.flat_map(|service| service.notes.iter().map(|note| (service.path(), note))))
}

pub(crate) fn left_out(survey: &Survey) -> Vec<String> {
    grouped(survey.left_out.iter().map(|left| (left.service.clone(), &left.reason)))
}
