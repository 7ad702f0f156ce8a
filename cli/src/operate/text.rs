//! Figures as the terminal shows them.

use coordinator::view::ServiceView;
use output::rough_span;

pub(super) const UNKNOWN: &str = "–";

pub(super) fn milliseconds(seconds: Option<f64>) -> String {
    seconds.map_or(UNKNOWN.to_owned(), |s| format!("{:.*} ms", usize::from(s < 0.01), s * 1e3))
}

pub(super) fn percent(percent: Option<f64>) -> String {
    percent.map_or(UNKNOWN.to_owned(), |percent| format!("{percent:.1}%"))
}

pub(super) fn ago(unix_s: f64) -> String {
    format!("{} ago", rough_span(common::process::unix_s() - unix_s))
}

pub(super) fn is_objective_met(view: &ServiceView) -> &'static str {
    match view.budget_left_pct {
        _ if view.stale || view.rps.is_none() => "unknown",
        None => "no traffic",
        Some(left_pct) if left_pct >= 0.0 => "met",
        Some(_) => "MISSED",
    }
}

/// What an operator has overruled.
pub(super) fn overrulings(view: &ServiceView) -> Vec<String> {
    let left_s = |until_unix_s: f64| until_unix_s - common::process::unix_s();
    let pin = view.orders.pin.filter(|pin| left_s(pin.until_unix_s) > 0.0);
    let all = [
        (view.spec.mode == common::spec::Mode::Shadow).then(|| "shadow mode".to_owned()),
        view.orders.paused.then(|| "paused".to_owned()),
        pin.map(|pin| {
            format!("pinned at {} for {}", pin.replicas, rough_span(left_s(pin.until_unix_s)))
        }),
        view.thresholds
            .as_ref()
            .filter(|thresholds| thresholds.pinned)
            .map(|thresholds| format!("thresholds pinned at {}", thresholds.tuning)),
        (!view.orders.schedule.is_empty()).then(|| "scheduled minimum".to_owned()),
    ];
    all.into_iter().flatten().collect()
}
