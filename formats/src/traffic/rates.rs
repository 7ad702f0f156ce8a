//! Gathers rates that each hold from their time on.

use std::collections::BTreeMap;

use anyhow::ensure;
use sim::Traffic;

use super::origin_s;
use crate::input::Fault;

/// From 2000 to 2060, counted in days since 1900.
pub(super) const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_500.0..58_500.0;
const MAX_STEPS: usize = 4_000_000;

/// By time in microseconds.
#[derive(Default)]
pub(super) struct Rates(BTreeMap<i64, f64>);

impl Rates {
    /// A second value for one time is added to the first if it is `of_a_series`, and else replaces it.
    pub(super) fn add(&mut self, time_s: f64, value: f64, of_a_series: bool) -> Result<(), Fault> {
        if !(value >= 0.0 && value.is_finite()) {
            return Err(Fault::Skip("has a negative rate"));
        }
        if self.0.len() >= MAX_STEPS {
            return Err(Fault::Stop("more than the limit of 4 million rates".to_owned()));
        }
        let known = self.0.entry((time_s * 1e6).round() as i64).or_default();
        *known = if of_a_series { *known + value } else { value };
        Ok(())
    }

    /// With `are_counts`, each value is the number of requests in its bucket.
    pub(super) fn finish(self, are_counts: bool) -> anyhow::Result<Traffic> {
        ensure!(
            self.0.len() > 1,
            "it needs rates at two or more times, since the last holds as long as the one before"
        );
        let first_us = self.0.keys().next().map_or(0.0, |first| *first as f64);
        let origin_us = if origin_s(first_us / 1e6) == 0.0 { 0.0 } else { first_us };
        let mut steps: Vec<(f64, f64)> = self
            .0
            .into_iter()
            .map(|(time_us, value)| ((time_us as f64 - origin_us) / 1e6, value))
            .collect();
        let duration_s = 2.0 * steps[steps.len() - 1].0 - steps[steps.len() - 2].0;
        ensure!(
            !SPREADSHEET_DAYS.contains(&(first_us / 1e6)) || duration_s / steps.len() as f64 >= 0.5,
            "its times look like a spreadsheet's day numbers: format them as dates, such as 2024-01-31 10:00:00"
        );
        if are_counts {
            let mut end_s = duration_s;
            for (start_s, value) in steps.iter_mut().rev() {
                *value /= std::mem::replace(&mut end_s, *start_s) - *start_s;
            }
        }
        Ok(Traffic::Rates { steps, duration_s })
    }
}
