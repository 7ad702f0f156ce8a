//! `simuscale explain`.

use common::message::Tuning;
use coordinator::view::{AccountView, ChangeView, Health, Lever, ServiceView};
use output::printable;
use serde::Serialize;
use sim::tuner::Candidate;

use super::{
    client::ServiceSelector,
    text::{self, milliseconds, percent},
};

const CANDIDATES_SHOWN: usize = 8;

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    view: ServiceView,
    lever: Option<Lever>,
}

pub(super) fn run(target: &ServiceSelector) -> anyhow::Result<()> {
    let in_full = |view: &ServiceView| {
        let path = format!("services/{}/{}", view.cluster, view.service);
        // A coordinator that is busy, or has no twin yet, can still explain all else.
        let lever = target.coordinator.get(&format!("{path}/lever")).unwrap_or(None);
        anyhow::Ok(Explanation { view: target.coordinator.get(&path)?, lever })
    };
    let all: Vec<Explanation> = target.find()?.iter().map(in_full).collect::<Result<_, _>>()?;
    target.coordinator.print(&all, || all.iter().map(explain).collect::<Vec<_>>().join("\n\n"))
}

fn explain(Explanation { view, lever }: &Explanation) -> String {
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
        ("Problems", problems(view)),
        ("Tuning", tuning(view)),
        ("What would save most", lever.iter().map(saving).collect()),
    ];
    let shown = sections.into_iter().filter(|section| !section.1.is_empty());
    shown.fold(title, |so_far, (name, lines)| {
        format!("{so_far}\n\n{name}\n  {}", lines.join("\n").replace('\n', "\n  "))
    })
}

fn objective(view: &ServiceView) -> Vec<String> {
    let (hour, now) = (view.last_hour, milliseconds(view.percentile_s));
    let mut lines =
        vec![format!("{}: {}.", view.spec.objective_text(), text::is_objective_met(view))];
    match &view.account {
        Some(kept) => {
            lines.extend(account(kept));
            lines.push(format!("p{} is now {now}.", view.spec.objective.percentile));
        }
        None => lines.push(format!(
            "{} of the seconds of the last {} were violated; now {now}.",
            percent(hour.violation_pct),
            output::rough_span(hour.seconds)
        )),
    }
    lines
}

fn account(account: &AccountView) -> Vec<String> {
    let seen = text::seen_of_window(account);
    let Some(left_pct) = account.budget_left_pct else {
        return vec![format!("Seen: {seen}, without a request.")];
    };
    let budget = if left_pct >= 0.0 {
        format!("{left_pct:.0}% of their budget is left")
    } else {
        format!("their budget is overspent by {:.0}%", -left_pct)
    };
    vec![
        format!(
            "Seen: {seen}. Of {:.0} requests, {} were good, and {budget}.",
            account.requests,
            text::good_share(account)
        ),
        format!(
            "The burn rate is {} over the last hour, and {} over 5 minutes; at 1× the budget just lasts.",
            text::burn_rate(account.burn_rate_1h),
            text::burn_rate(account.burn_rate_5m)
        ),
    ]
}

fn saving(lever: &Lever) -> String {
    let (now, then) = (lever.as_it_is.mean_replicas, lever.changed.mean_replicas);
    format!(
        "With {}, the last {} would have taken {then:.1} replicas instead of {now:.1}: {:.0}% fewer, in simulation.",
        printable(&lever.change),
        output::rough_span(lever.seconds),
        100.0 * (1.0 - then / now)
    )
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
    let replica = match (capacity.shares_cores && capacity.pace.is_none(), capacity.slots) {
        (true, 1) => "a replica's requests share one core, so they slow each other down".to_owned(),
        (true, cores) => format!(
            "a replica's requests share {cores} cores, so more than {cores} at once slow each other down"
        ),
        (false, count) => format!("a replica serves {slots}{count} at once"),
    };
    let startup = if capacity.is_startup_measured { "takes" } else { "is assumed to take" };
    let mut lines = vec![
        format!(
            "{rps:.1} requests/s, {:.1}/s failing, {:.0} open.",
            view.failed_rps, view.in_flight
        ),
        format!(
            "A request takes {}; {replica}; a start {startup} {:.1} s.",
            milliseconds(capacity.service_s),
            capacity.startup_s
        ),
        format!(
            "Expected one start ahead: {:.1} ± {:.1} requests/s.",
            outlook.ahead_rps, outlook.spread_rps
        ),
    ];
    lines.extend(capacity.pace.map(|pace| {
        let [first, alone, full] = [pace.first_byte_s, pace.gap_s, pace.gap_s * pace.stretch(capacity.slots)]
            .map(|seconds| milliseconds(Some(seconds)));
        format!(
            "Answers are streams, judged on their first byte, which takes {first}. Chunks are {alone} apart for a stream that is alone, and {full} for {}.",
            capacity.slots
        )
    }));
    let asides = [
        (view.weightless_rps, "small requests a second, which count by their work"),
        (view.refused_rps, "requests a second that a rate limit refuses"),
        (f64::from(view.connections), "open connections that are no work"),
    ];
    lines.extend(
        asides
            .iter()
            .filter(|it| it.0 >= 0.5)
            .map(|(count, what)| format!("There are also {count:.0} {what}.")),
    );
    lines.extend(view.clumps.map(|clumps| {
        format!(
            "{:.0}% of the requests come in clumps of about {:.0}, which need more replicas than the mean rate does.",
            clumps.share_pct, clumps.mean_requests
        )
    }));
    lines.extend(
        outlook
            .cycle_s
            .map(|cycle_s| format!("The load repeats every {}.", output::rough_span(cycle_s))),
    );
    lines
}

fn problems(view: &ServiceView) -> Vec<String> {
    Health::of(view).problems.iter().map(|problem| printable(problem)).collect()
}

fn tuning(view: &ServiceView) -> Vec<String> {
    let Some(thresholds) = &view.thresholds else { return Vec::new() };
    let mut lines = vec![format!(
        "Policy {}, thresholds v{}: {}.",
        view.spec.policy,
        thresholds.version,
        printable(&thresholds.text)
    )];
    lines.extend(
        thresholds.rungs.iter().map(|rung| {
            format!("{} {}", if rung.in_use { "→" } else { " " }, printable(&rung.text))
        }),
    );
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
            format!("In that round the simulation predicted a mean of {predicted}, and {observed} was observed. Over many rounds, in which chance cancels out, it is off by {:.0}%.", 100.0 * twin.error)
        }));
    }
    lines
        .extend(view.last_change.iter().flat_map(|last| change(last, view.spec.counts_requests())));
    lines
}

fn change(change: &ChangeView, counts_requests: bool) -> Vec<String> {
    let share = |pct| text::bad_share(pct, counts_requests);
    let misses = if counts_requests { "slow requests" } else { "violations" };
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
            share(Some(candidate.violation_pct)),
            format!("{:.1}", candidate.mean_replicas),
            format!("{:.0}", candidate.starts_per_hour),
        ]
    };
    let allowed = change.allowed_violation_pct.map_or(String::new(), |pct| {
        format!(
            " The budget left allowed {} {misses}, with caution for a short history.",
            share(Some(pct))
        )
    });
    let undone = change.rolled_back_unix_s.map_or(String::new(), |unix_s| {
        format!(" An operator rolled it back {}.", text::ago(unix_s))
    });
    vec![
        format!(
            "Last change, {}: {} → {}: {}.{allowed}{undone}",
            text::ago(change.unix_s),
            printable(&change.from),
            printable(&change.to),
            printable(&change.cause.explanation)
        ),
        format!(
            "Predicted on past traffic: {} {misses}, {:.1} replicas. Observed in the {} that followed: {}, {:.1}.",
            share(Some(won.violation_pct)),
            won.mean_replicas,
            output::rough_span(seen.seconds),
            share(seen.bad_pct(counts_requests)),
            seen.mean_replicas
        ),
        format!("The nearest of {} simulated candidates:", change.candidates.len()),
        output::text_table(
            &["  THRESHOLDS", text::bad_heading(counts_requests), "REPLICAS", "STARTS/H"],
            nearest.iter().map(row),
        ),
    ]
}
