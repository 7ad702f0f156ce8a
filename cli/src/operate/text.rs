//! Figures as the terminal shows them.

use coordinator::view::{AccountView, Health, ServiceView, State};
use output::rough_span;

pub(super) const UNKNOWN: &str = "–";

pub(super) fn milliseconds(seconds: Option<f64>) -> String {
    seconds.map_or(UNKNOWN.to_owned(), |s| format!("{:.*} ms", usize::from(s < 0.01), s * 1e3))
}

pub(super) fn percent(percent: Option<f64>) -> String {
    percent.map_or(UNKNOWN.to_owned(), |percent| format!("{percent:.1}%"))
}

/// Budgets of requests are small, so their shares need more digits.
pub(super) fn bad_share(percent: Option<f64>, counts_requests: bool) -> String {
    let decimals = if counts_requests { 3 } else { 1 };
    percent.map_or(UNKNOWN.to_owned(), |percent| format!("{percent:.decimals$}%"))
}

pub(super) fn bad_heading(counts_requests: bool) -> &'static str {
    if counts_requests { "SLOW" } else { "VIOLATIONS" }
}

/// Rounded down, so that a share that misses its target never reads as the target.
pub(super) fn good_share(account: &AccountView) -> String {
    bad_share(account.good_pct.map(|pct| (pct * 1e3 + 1e-6).floor() / 1e3), true)
}

pub(super) fn burn_rate(rate: Option<f64>) -> String {
    rate.map_or(UNKNOWN.to_owned(), |rate| format!("{rate:.2}×"))
}

pub(super) fn seen_of_window(account: &AccountView) -> String {
    format!("{} of {}", rough_span(account.seen_s), common::units::Seconds(account.window_s))
}

pub(super) fn ago(unix_s: f64) -> String {
    format!("{} ago", rough_span(common::process::unix_s() - unix_s))
}

pub(super) fn is_objective_met(view: &ServiceView) -> &'static str {
    match Health::of(view).state {
        State::Down => "DOWN",
        State::Failing => "FAILING NOW",
        State::Missed => "MISSED",
        State::Attention => "needs attention",
        State::Starting => "starting",
        State::NotScaled => "not scaled",
        State::MetSoFar => "met so far",
        State::Met => "met",
        State::NoTraffic => "no traffic",
        State::Unknown => "unknown",
    }
}

/// What an operator has overruled.
pub(super) fn overrulings(view: &ServiceView) -> Vec<String> {
    let left_s = |until_unix_s: f64| until_unix_s - common::process::unix_s();
    let pin = view.orders.pin.filter(|pin| left_s(pin.until_unix_s) > 0.0);
    let all = [
        (view.spec.mode == common::spec::Mode::Shadow).then(|| "shadow mode".to_owned()),
        (view.orders.mode == Some(common::spec::Mode::Active))
            .then(|| "set to active mode".to_owned()),
        view.orders.paused.then(|| "paused".to_owned()),
        pin.map(|pin| {
            format!("pinned at {} for {}", pin.replicas, rough_span(left_s(pin.until_unix_s)))
        }),
        view.thresholds.as_ref().filter(|thresholds| thresholds.pinned).map(|thresholds| {
            format!("thresholds pinned at {}", output::printable(&thresholds.text))
        }),
        view.rollout
            .filter(|rollout| rollout.outdated > 0)
            .map(|rollout| format!("{} to replace", rollout.outdated)),
        (!view.orders.schedule.is_empty()).then(|| "scheduled minimum".to_owned()),
    ];
    all.into_iter().flatten().collect()
}
