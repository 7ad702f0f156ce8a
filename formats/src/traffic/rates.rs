//! Adds series up into rates that each hold from their time on.

use std::collections::BTreeMap;

use anyhow::ensure;
use sim::Traffic;

use super::{
    Recording,
    args::{Gaps, Quantity},
    gaps::{self, GAP_TO_PAUSE, Gap, LEAST_GAP_S},
    origin_s,
    wording::{EARLIEST_UNIX_S, moment},
};

/// From 2000 to 2060, counted in days since 1900.
pub(super) const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_500.0..58_500.0;

#[derive(Default)]
pub(super) struct Rates {
    /// Whether each rate is meant to hold until the next, however late that comes.
    pub(super) holds: bool,
    /// Whether the times are known to be a monitoring system's steps.
    pub(super) is_sampled: bool,
    pub(super) gaps: Option<Gaps>,
    /// By time in microseconds.
    pub(super) steps: BTreeMap<i64, Step>,
}

#[derive(Default)]
pub(super) struct Step {
    rps: f64,
    /// Requests on top of the rate, spread until the next step.
    count: Option<f64>,
}

/// The median time from one sample to the next.
pub(super) fn usual_step_us(times_us: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let mut steps_us: Vec<i64> =
        times_us.clone().zip(times_us.skip(1)).map(|(a, b)| b - a).collect();
    steps_us.sort_unstable();
    steps_us.get(steps_us.len().checked_sub(1)? / 2).copied()
}

/// A counter that has fallen has been restarted.
fn increase(before: f64, after: f64) -> f64 {
    if after < before { after } else { after - before }
}

impl Rates {
    pub(super) fn len(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn add(&mut self, samples: &BTreeMap<i64, f64>, quantity: Quantity) {
        let nexts = samples.iter().skip(1).map(Some).chain([None]);
        for ((time_us, value), next) in samples.iter().zip(nexts) {
            match (quantity, next) {
                (Quantity::Per(period_s), _) => {
                    self.steps.entry(*time_us).or_default().rps += value / period_s
                }
                (Quantity::Count, _) => {
                    *self.steps.entry(*time_us).or_default().count.get_or_insert(0.0) += value
                }
                (Quantity::Counter, Some((next_us, next))) => {
                    self.steps.entry(*time_us).or_default().rps +=
                        increase(*value, *next) / ((next_us - time_us) as f64 / 1e6);
                }
                (Quantity::Counter, None) => {}
            }
        }
    }

    pub(super) fn finish(self) -> anyhow::Result<Recording> {
        let times_us: Vec<i64> = self.steps.keys().copied().collect();
        let usual_us = usual_step_us(times_us.iter().copied()).unwrap_or(1);
        let mut lengths_us: Vec<i64> = times_us.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let on_step = lengths_us
            .iter()
            .filter(|length_us| (*length_us - usual_us).abs() <= usual_us / 8)
            .count();
        let is_regular = self.is_sampled || on_step >= 3 && 3 * on_step >= 2 * lengths_us.len();
        let is_clock_time = times_us[times_us.len() / 2] as f64 >= 1e6 * EARLIEST_UNIX_S;
        let (usual_s, first_s) = (usual_us as f64 / 1e6, times_us[0] as f64 / 1e6);
        let (least_long_s, is_export) = (
            LEAST_GAP_S.max(GAP_TO_PAUSE * usual_s),
            self.is_sampled || is_clock_time && !self.holds,
        );

        let (mut cut, mut held, mut spread) = (Vec::new(), Vec::new(), Vec::new());
        for ((time_us, step), length_us) in self.steps.iter().zip(&mut lengths_us) {
            let length_s = *length_us as f64 / 1e6;
            if !(is_regular && length_s > 1.5 * usual_s || is_export && length_s >= least_long_s) {
                continue;
            }
            let gap = Gap { from_s: *time_us as f64 / 1e6 + usual_s, length_s: length_s - usual_s };
            // A table of counts often has no row where there was no request.
            let looks_missing = is_export && (step.count.is_none() || gap.length_s >= LEAST_GAP_S);
            if self.gaps.map_or(looks_missing, |gaps| gaps == Gaps::Cut) {
                *length_us = usual_us;
                cut.push(gap);
            } else if step.count.is_some() {
                spread.push(gap);
            } else {
                held.push(gap);
            }
        }
        let last_us = if is_regular && is_export {
            usual_us
        } else {
            lengths_us.last().copied().unwrap_or(usual_us)
        };
        lengths_us.push(last_us);

        let mut now_us = if origin_s(first_s) == 0.0 { times_us[0] } else { 0 };
        let mut steps = Vec::with_capacity(times_us.len());
        for (step, length_us) in self.steps.values().zip(lengths_us) {
            steps.push((
                now_us as f64 / 1e6,
                step.rps + step.count.unwrap_or(0.0) / (length_us as f64 / 1e6),
            ));
            now_us += length_us;
        }
        let duration_s = now_us as f64 / 1e6;
        ensure!(
            !SPREADSHEET_DAYS.contains(&first_s) || duration_s / steps.len() as f64 >= 0.5,
            "its times look like a spreadsheet's day numbers: format them as dates, such as 2024-01-31 10:00:00"
        );
        let end_s = (times_us[times_us.len() - 1] + last_us) as f64 / 1e6;
        let span = format!(
            "Span: {} times from {} to {}. Each value holds from its time on.",
            steps.len(),
            moment(first_s),
            moment(end_s)
        );
        let notes = [
            gaps::cut_note(&cut),
            gaps::kept_note(&held, "The rate before holds through that time"),
            gaps::kept_note(&spread, "The count before is spread over that time"),
        ];
        Ok(Recording {
            statement: vec![span],
            notes: notes.into_iter().flatten().collect(),
            ..Recording::new(Traffic::Rates { steps, duration_s })
        })
    }
}
