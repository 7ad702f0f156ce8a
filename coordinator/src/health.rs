//! What a service's figures amount to: one state, and a sentence with a remedy for each problem.

use common::{
    message::{Condition, Judged},
    spec::Objective,
    units::Seconds,
};
use serde::{Deserialize, Serialize};

use crate::view::ServiceView;

/// Restarts leave small holes in any window.
const NEARLY_ALL: f64 = 0.95;
/// The budget is spent on purpose, so a few misses are no failure. This is the usual burn rate for paging.
const FAILING_BURN_RATE: f64 = 14.4;
const FAILING_SHARE: f64 = 0.5;
/// At this multiple of the objective's latency, the percentile fails whatever the burn rate.
const FAILING_LATENCY_FACTOR: f64 = 2.0;
const LEAST_MISSES: f64 = 3.0;

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// No replica is ready, and none is on its way.
    Down,
    /// Requests miss the objective now, whatever is left of the budget.
    Failing,
    /// The budget is overspent.
    Missed,
    /// A condition is raised.
    Attention,
    /// The first replica is on its way.
    Starting,
    NotScaled,
    MetSoFar,
    Met,
    NoTraffic,
    /// The autoscaler or the agents are silent, or the history is still being read.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub state: State,
    /// Whole sentences, the worst first.
    pub problems: Vec<String>,
}

/// Whether the last seconds, which `recent` sums, missed the objective by more than chance allows.
pub(crate) fn is_failing(objective: Objective, recent: Judged, percentile_s: Option<f64>) -> bool {
    let share = recent.bad / recent.units.max(1.0);
    let is_far_off = percentile_s > Some(FAILING_LATENCY_FACTOR * objective.latency_s)
        || share >= (FAILING_BURN_RATE * objective.budget).min(FAILING_SHARE);
    share >= 1.0 || (recent.bad >= LEAST_MISSES && is_far_off)
}

fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

impl Health {
    pub fn of(view: &ServiceView) -> Self {
        if view.stale {
            return Self::unheard(&view.cluster);
        }
        let state = state_of(view);
        let conditions = view.conditions.iter().map(|condition| match view.needed_replicas {
            Some(needed) if condition.name == Condition::AtMaximum.name() => format!(
                "The load needs about {needed} replicas, and the maximum is {}; raise replicas.max.",
                view.spec.max_replicas
            ),
            _ => sentence(&condition.explanation),
        });
        let notes = view.notes.iter().map(|note| sentence(note));
        Self {
            state,
            problems: main_problem(view, state)
                .into_iter()
                .chain(conditions)
                .chain(notes)
                .collect(),
        }
    }

    pub(crate) fn unheard(cluster: &str) -> Self {
        let problem = format!(
            "No decision comes from the autoscaler of cluster {cluster}, so the count stays as it is; \
             check that it runs and reaches the bus."
        );
        Self { state: State::Unknown, problems: vec![problem] }
    }

    pub(crate) fn undecided() -> Self {
        let problem =
            "Its autoscaler has yet to decide for it; if this lasts, see that autoscaler's log.";
        Self { state: State::Unknown, problems: vec![problem.to_owned()] }
    }

    pub(crate) fn not_scaled() -> Self {
        let problem = "It has no objective, so it is not scaled; give it one, such as slo = \"300ms\", \
            in the autoscaler's configuration.";
        Self { state: State::NotScaled, problems: vec![problem.to_owned()] }
    }
}

fn state_of(view: &ServiceView) -> State {
    let is_partly_seen =
        view.account.is_some_and(|account| account.seen_s < NEARLY_ALL * account.window_s);
    match view.budget_left_pct {
        _ if view.down => State::Down,
        _ if view.rps.is_none() => State::Unknown,
        _ if view.failing_now => State::Failing,
        Some(left_pct) if left_pct < 0.0 => State::Missed,
        _ if view.loading => State::Unknown,
        _ if !view.conditions.is_empty() => State::Attention,
        _ if view.replicas.ready == 0 && view.replicas.starting > 0 => State::Starting,
        Some(_) if is_partly_seen => State::MetSoFar,
        Some(_) => State::Met,
        None => State::NoTraffic,
    }
}

fn main_problem(view: &ServiceView, state: State) -> Option<String> {
    Some(match state {
        State::Down => "No replica is ready, so no request can be served; check the service's \
            command or image, and its log."
            .to_owned(),
        State::Failing => {
            let remedy = match view.reason.name.as_str() {
                "Pinned" => "; unpin the count to let it scale",
                "Paused" => "; resume scaling",
                _ if !view.conditions.is_empty() => "",
                _ if !view.writes => {
                    "; SimuScale only advises here, so compare its count with yours"
                }
                _ if view.desired_replicas > view.replicas.ready => {
                    "; more replicas are on their way"
                }
                _ => "; if this lasts, check the service and what it depends on",
            };
            let latency = Seconds(view.spec.objective.latency_s);
            format!("Too many requests fail or take over {latency} right now{remedy}.")
        }
        State::Missed => {
            "The budget is overspent; the charts and the log show when, and why.".to_owned()
        }
        _ => return None,
    })
}
