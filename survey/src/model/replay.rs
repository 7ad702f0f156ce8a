//! A history's traffic against a twin, under another rule for the count.

use std::collections::VecDeque;

use twin::fluid::QueueState;

use super::fitted::FittedTwin;
use crate::history::ServiceHistory;

/// An HPA decides this often.
pub(crate) const TICK_S: f64 = 15.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct ReplayOutcome {
    pub(crate) mean_replicas: f64,
    pub(crate) slow_share: f64,
    /// The requests a second on the replica of the average request.
    pub(crate) usual_load_rps: f64,
    /// At the end of each of the history's steps.
    pub(crate) replicas: Vec<f64>,
}

/// What a rule knows at the end of a tick.
pub(super) struct ReplayTick {
    pub(super) now_s: f64,
    pub(super) rps: f64,
    pub(super) state: QueueState,
    pub(super) ready: u32,
    pub(super) starting: u32,
}

pub(super) fn replay(
    history: &ServiceHistory,
    twin: &FittedTwin,
    initial: u32,
    mut decide: impl FnMut(&ReplayTick) -> u32,
) -> ReplayOutcome {
    let (mut queue, mut outcome) = (twin.queue(), ReplayOutcome::default());
    let ticks_per_step = (history.step_s / TICK_S).round();
    // When each starting replica will be ready, the earliest first.
    let (mut ready, mut starting) = (initial, VecDeque::<f64>::new());
    let (mut now_s, mut total_rps) = (0.0, 0.0);
    for interval in &history.intervals {
        let rps = history.rps(interval);
        for _ in 0..ticks_per_step as u32 {
            now_s += TICK_S;
            let mut serving = f64::from(ready);
            while let Some(ready_s) = starting.pop_front_if(|ready_s| *ready_s <= now_s) {
                serving += (now_s - ready_s) / TICK_S;
                ready += 1;
            }
            let (state, alive) =
                (queue.advance(rps, serving, TICK_S), ready + starting.len() as u32);
            total_rps += rps;
            outcome.slow_share += rps * twin.slow_share(state);
            outcome.usual_load_rps += rps * rps / state.replicas;
            outcome.mean_replicas += f64::from(alive);

            let wanted = decide(&ReplayTick { now_s, rps, state, ready, starting: alive - ready });
            ready = ready.min(wanted);
            starting.resize((wanted - ready) as usize, now_s + history.startup_s());
        }
        outcome.replicas.push(f64::from(ready) + starting.len() as f64);
    }
    outcome.mean_replicas *= TICK_S / now_s;
    outcome.slow_share /= total_rps;
    outcome.usual_load_rps /= total_rps;
    outcome
}
