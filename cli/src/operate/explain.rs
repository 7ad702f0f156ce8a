//! `simuscale explain`.

use common::message::Tuning;
use coordinator::view::{ChangeView, ServiceView};
use output::printable;
use sim::tuner::Candidate;

use super::{
    client::ServiceSelector,
    text::{self, milliseconds, percent},
};

const CANDIDATES_SHOWN: usize = 8;

pub(super) fn run(target: &ServiceSelector) -> anyhow::Result<()> {
    let in_full = |view: &ServiceView| {
        target.coordinator.get(&format!("services/{}/{}", view.cluster, view.service))
    };
    let views: Vec<ServiceView> = target.find()?.iter().map(in_full).collect::<Result<_, _>>()?;
    target.coordinator.print(&views, || views.iter().map(explain).collect::<Vec<_>>().join("\n\n"))
}

fn explain(view: &ServiceView) -> String {
    let stale = if view.stale { " STALE: its autoscaler is silent." } else { "" };
    let title = format!(
        "{}/{}, as of {} ago.{stale}",
        view.cluster,
        view.service,
        output::rough_span(view.age_s)
    );
    let sections = [
        ("Objective", objective(view)),
        ("Count", count(view)),
        ("Inputs", inputs(view)),
        ("Conditions", conditions(view)),
        ("Tuning", tuning(view)),
    ];
    let shown = sections.into_iter().filter(|section| !section.1.is_empty());
    shown.fold(title, |so_far, (name, lines)| {
        format!("{so_far}\n\n{name}\n  {}", lines.join("\n").replace('\n', "\n  "))
    })
}

fn objective(view: &ServiceView) -> Vec<String> {
    let hour = view.last_hour;
    vec![
        format!("{}: {}.", view.spec.objective, text::is_objective_met(view)),
        format!(
            "{} of the seconds of the last {} were violated; now {}.",
            percent(hour.violation_pct),
            output::rough_span(hour.seconds),
            milliseconds(view.percentile_s)
        ),
    ]
}

fn count(view: &ServiceView) -> Vec<String> {
    let (counts, hour) = (view.replicas, view.last_hour);
    let mut lines = vec![
        format!("{} because {}.", view.desired_replicas, printable(&view.reason.explanation)),
        format!(
            "{} ready, {} starting, {} unready, {} draining; the range is {} to {}.",
            counts.ready,
            counts.starting,
            counts.unready,
            counts.draining,
            view.spec.min_replicas,
            view.spec.max_replicas
        ),
    ];
    if view.proposed_replicas != view.desired_replicas {
        lines.push(format!("The policy alone would have gone to {}.", view.proposed_replicas));
    }
    if !view.writes {
        lines.push(format!(
            "Nothing is written. We would have used {:.1} on average, where {:.1} were used.",
            hour.mean_decided_replicas, hour.mean_replicas
        ));
    }
    lines.extend(view.last_scale.iter().map(|event| {
        format!("Last change, {}: {}.", text::ago(event.unix_s), printable(&event.text))
    }));
    lines.extend(
        text::overrulings(view).into_iter().map(|order| format!("By an operator: {order}.")),
    );
    lines
}

fn inputs(view: &ServiceView) -> Vec<String> {
    let (capacity, outlook) = (view.capacity, view.outlook);
    let Some(rps) = view.rps else { return vec!["None: no agent reports.".to_owned()] };
    let slots = if capacity.slots == capacity.slots_at_most { "" } else { "at least " };
    let startup = if capacity.is_startup_measured { "takes" } else { "is assumed to take" };
    let mut lines = vec![
        format!(
            "{rps:.1} requests/s, {:.1}/s failing, {:.0} open.",
            view.failed_rps, view.in_flight
        ),
        format!(
            "A request takes {}; a replica serves {slots}{} at once; a start {startup} {:.1} s.",
            milliseconds(capacity.service_s),
            capacity.slots,
            capacity.startup_s
        ),
        format!(
            "Expected one start ahead: {:.1} ± {:.1} requests/s.",
            outlook.ahead_rps, outlook.spread_rps
        ),
    ];
    lines.extend(
        outlook
            .cycle_s
            .map(|cycle_s| format!("The load repeats every {}.", output::rough_span(cycle_s))),
    );
    lines
}

fn conditions(view: &ServiceView) -> Vec<String> {
    let raised = view
        .conditions
        .iter()
        .map(|condition| format!("{}: {}.", condition.name, condition.explanation));
    raised.chain(view.notes.iter().cloned()).map(|line| printable(&line)).collect()
}

fn tuning(view: &ServiceView) -> Vec<String> {
    let Some(thresholds) = &view.thresholds else { return Vec::new() };
    let mut lines = vec![format!(
        "Policy {}, thresholds v{}: {}.",
        view.spec.policy, thresholds.version, thresholds.tuning
    )];
    if let Tuning::Fuzzy(table) = &thresholds.tuning {
        lines.extend(table.rules_in_words());
    }
    if let Some(round) = &view.last_round {
        lines.push(format!(
            "Last round, {} ago: {}.",
            output::rough_span(round.age_s),
            printable(&round.cause.explanation)
        ));
        lines.extend(round.twin.map(|twin| {
            let (predicted, observed) = (milliseconds(Some(twin.predicted_mean_s)), milliseconds(Some(twin.observed_mean_s)));
            format!("The twin predicted a mean of {predicted}, and {observed} was observed; its recent error is {:.0}%.", 100.0 * twin.error)
        }));
    }
    lines.extend(view.last_change.iter().flat_map(change));
    lines
}

fn change(change: &ChangeView) -> Vec<String> {
    let (won, seen) = (&change.predicted, change.observed);
    let mut nearest: Vec<&Candidate> =
        change.candidates.iter().filter(|other| other.tuning != won.tuning).collect();
    nearest.sort_by(|a, b| {
        (a.mean_replicas - won.mean_replicas)
            .abs()
            .total_cmp(&(b.mean_replicas - won.mean_replicas).abs())
    });
    nearest.truncate(CANDIDATES_SHOWN);
    nearest.push(won);
    nearest.sort_by(|a, b| a.mean_replicas.total_cmp(&b.mean_replicas));
    let row = |candidate: &&Candidate| {
        vec![
            format!(
                "{} {}",
                if candidate.tuning == won.tuning { "→" } else { " " },
                candidate.tuning
            ),
            percent(Some(candidate.violation_pct)),
            format!("{:.1}", candidate.mean_replicas),
            format!("{:.0}", candidate.starts_per_hour),
        ]
    };
    let allowed = change.allowed_violation_pct.map_or(String::new(), |pct| {
        format!(" The budget left allowed {pct:.1}% violations, with caution for a short history.")
    });
    vec![
        format!(
            "Last change, {}: from {} to {}: {}.{allowed}",
            text::ago(change.unix_s),
            printable(&change.from),
            printable(&change.to),
            printable(&change.cause.explanation)
        ),
        format!(
            "Predicted on past traffic: {} violations, {:.1} replicas. Observed in the {} since: {}, {:.1}.",
            percent(Some(won.violation_pct)),
            won.mean_replicas,
            output::rough_span(seen.seconds),
            percent(seen.violation_pct),
            seen.mean_replicas
        ),
        format!("The nearest of {} simulated candidates:", change.candidates.len()),
        output::text_table(
            &["  THRESHOLDS", "VIOLATIONS", "REPLICAS", "STARTS/H"],
            nearest.iter().map(row),
        ),
    ]
}
