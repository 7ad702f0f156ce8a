//! What `auto` would have cost, by its rule and without simulating each request.
//!
//! For each load it takes the count that makes `replicas + price × expected slow requests` least, the
//! expectation being over how far the load moved within one start-up time. The price is the lowest at
//! which the replay keeps the budget.

use common::spec::ServiceSpec;
use control::TrailingMax;

use super::{ReplayOutcome, TICK_S, fitted::FittedTwin, replay::replay};
use crate::{estimate::quantile, history::ServiceHistory};

/// The share of the budget that it aims to spend.
const AIM: f64 = 0.9;
const LEVELS_PER_OCTAVE: f64 = 24.0;
const LEVELS: usize = 240;
/// Where each slice of the load's changes ends, as a share of them all.
const CHANGE_SLICES: [f64; 10] = [0.1, 0.3, 0.5, 0.7, 0.85, 0.94, 0.98, 0.995, 0.999, 1.0];
/// Counts are tried up to this many times those that the load keeps fully busy, in steps of this ratio.
const MAX_SPARE: f64 = 12.0;
const COUNT_RATIO: f64 = 1.02;
/// Bounds of the price, in replicas for a whole budget ÷ the replicas that ran.
const PRICES: (f64, f64) = (1e-3, 1e3);

/// `most_load_rps` is the most that it may plan for one replica.
pub(crate) fn run(
    history: &ServiceHistory,
    spec: &ServiceSpec,
    fitted: &FittedTwin,
    most_load_rps: f64,
) -> ReplayOutcome {
    let rates: Vec<f64> = history.intervals.iter().map(|it| history.rps(it)).collect();
    let (peak_rps, mean_rps) =
        (quantile(rates.iter().copied(), 1.0), crate::estimate::mean(rates.iter().copied()));
    let changes = changes(&rates, (history.startup_s() + TICK_S) / history.step_s, mean_rps);

    // For each level of load, from the peak down: counts with their expected slow requests a second.
    let choices = |level: usize| -> Vec<(u32, f64)> {
        let rps = peak_rps / (level as f64 / LEVELS_PER_OCTAVE).exp2();
        let busy = rps / fitted.twin.replica_rps();
        let within = |count: f64| (count.ceil() as u32).clamp(spec.min_replicas, spec.max_replicas);
        let least = within(busy.max(rps / most_load_rps));
        let most = within(MAX_SPARE * busy + 2.0).max(least);
        let next = |count: &u32| Some((f64::from(*count) * COUNT_RATIO).ceil() as u32);
        let slow_rps = |count: u32| {
            let of_change = |(weight, ratio): &(f64, f64)| {
                let state = fitted.queue().advance(rps * ratio, f64::from(count), 4.0 * TICK_S);
                weight * rps * ratio * fitted.slow_share(state)
            };
            (count, changes.iter().map(of_change).sum())
        };
        std::iter::successors(Some(least), next)
            .take_while(|it| *it <= most)
            .map(slow_rps)
            .collect()
    };
    let choices: Vec<_> = (0..LEVELS).map(choices).collect();

    let hold_s = (2.0 * history.startup_s()).clamp(60.0, 300.0);
    let at_price = |price: f64| {
        let per_slow_rps = price * history.mean_replicas() / (spec.objective.budget * mean_rps);
        let cost = |choice: &&(u32, f64)| f64::from(choice.0) + per_slow_rps * choice.1;
        let cheapest = |choices: &Vec<(u32, f64)>| {
            choices.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).map_or(1, |choice| choice.0)
        };
        let ladder: Vec<u32> = choices.iter().map(cheapest).collect();
        let count_for = |rps: f64| {
            ladder[((LEVELS_PER_OCTAVE * (peak_rps / rps).log2()).round() as usize).min(LEVELS - 1)]
        };
        let mut hold = TrailingMax::default();
        replay(history, fitted, count_for(rates[0]), |tick| {
            hold.push(tick.now_s, f64::from(count_for(tick.rps)), hold_s) as u32
        })
    };
    let (mut low, mut high) = PRICES;
    for _ in 0..9 {
        let middle = (low * high).sqrt();
        let is_kept = at_price(middle).slow_share <= AIM * spec.objective.budget;
        if is_kept { high = middle } else { low = middle }
    }
    at_price(high)
}

/// `(weight, load later ÷ load now)`, `steps` later. Within a step, a change is that much less likely.
fn changes(rates: &[f64], steps: f64, mean_rps: f64) -> Vec<(f64, f64)> {
    let (lag, floor_rps) = ((steps.round() as usize).max(1), 0.05 * mean_rps);
    let ratios = || rates.windows(lag + 1).map(|it| (it[lag] + floor_rps) / (it[0] + floor_rps));
    let (mut changes, mut start) = (vec![(1.0 - steps.min(1.0), 1.0)], 0.0);
    for end in CHANGE_SLICES {
        let ratio = quantile(ratios(), f64::midpoint(start, end));
        changes.push(((end - start) * steps.min(1.0), ratio));
        start = end;
    }
    changes
}
