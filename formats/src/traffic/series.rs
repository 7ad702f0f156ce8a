//! Series of rates or counts, from Prometheus or from a table, and their sum.

mod choice;
pub(super) mod quantity;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use super::{
    Recording, TrafficArgs,
    args::Quantity,
    rates::{Rates, usual_step_us},
    wording::{list, quoted},
};
use crate::input::Fault;

const MAX_SAMPLES: usize = 4_000_000;
const MAX_SERIES: usize = 100_000;
/// Past the year 5000.
const MAX_TIME_S: f64 = 1e11;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeriesName {
    /// The metric's name, or the column's title before any labels.
    pub(super) title: String,
    pub(super) labels: BTreeMap<String, String>,
    /// Whether the title is known to be a raw metric's name, and not a legend.
    pub(super) is_metric: bool,
}

pub(super) struct RateSeries {
    name: SeriesName,
    /// What the file says that the values are.
    stated: Option<Quantity>,
    /// By time in microseconds.
    samples: BTreeMap<i64, f64>,
}

#[derive(Default)]
pub(super) struct SeriesSet {
    /// Whether each rate holds until the next however late that comes, as in our own `time_s,rps`.
    pub(super) holds_rates: bool,
    /// Whether the times are a monitoring system's steps, so that any missing one is missing data.
    pub(super) is_sampled: bool,
    pub(super) unread_columns: BTreeSet<String>,
    pub(super) unusable: u64,
    all: Vec<RateSeries>,
    indices: BTreeMap<SeriesName, usize>,
    samples: usize,
    conflicts: u64,
}

impl SeriesName {
    /// From a title, which in Grafana may be `metric{label="value", …}`, and the cells of a row's label columns.
    pub(super) fn of_column(title: &str, cells: impl Iterator<Item = (String, String)>) -> Self {
        let mut labels: BTreeMap<_, _> = cells.filter(|cell| !cell.1.is_empty()).collect();
        let braced = title.strip_suffix('}').and_then(|title| title.split_once('{'));
        let pairs = braced
            .into_iter()
            .flat_map(|(_, labels)| labels.split(','))
            .filter_map(|pair| pair.split_once('='));
        let before = labels.len();
        labels.extend(pairs.map(|(key, value)| {
            (key.trim().to_owned(), value.trim().trim_matches('"').to_owned())
        }));
        let title = braced.filter(|_| labels.len() > before).map_or(title, |(name, _)| name.trim());
        Self {
            title: labels.remove("__name__").unwrap_or_else(|| title.to_owned()),
            labels,
            is_metric: false,
        }
    }

    fn shown(&self) -> String {
        let labels: Vec<_> =
            self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        match (self.title.as_str(), labels.is_empty()) {
            ("", true) => "the series without labels".to_owned(),
            (title, true) => quoted(title),
            (title, false) => quoted(&format!("{title}{{{}}}", labels.join(","))),
        }
    }
}

impl RateSeries {
    fn label(&self, key: &str) -> Option<&str> {
        self.name.labels.get(key).map(String::as_str)
    }

    /// What a panel calls it: its column's title, or the cell that names it in a table with a row for each series.
    fn legend(&self) -> &str {
        ["series", "metric", "query"]
            .into_iter()
            .find_map(|key| self.label(key))
            .unwrap_or(&self.name.title)
    }

    fn mean(&self) -> f64 {
        self.samples.values().sum::<f64>() / self.samples.len() as f64
    }
}

impl SeriesSet {
    pub(super) fn is_empty(&self) -> bool {
        self.samples == 0
    }

    /// The index of the series of this name, which may go on from an earlier file.
    pub(super) fn series(
        &mut self,
        name: SeriesName,
        stated: Option<Quantity>,
    ) -> Result<usize, Fault> {
        if self.all.len() >= MAX_SERIES {
            return Err(Fault::Stop("more than the limit of 100,000 series".to_owned()));
        }
        let index = *self.indices.entry(name.clone()).or_insert(self.all.len());
        if index == self.all.len() {
            self.all.push(RateSeries { name, stated, samples: BTreeMap::new() });
        }
        Ok(index)
    }

    /// `period_s` is the time that this value is per, if it says so itself.
    pub(super) fn add(
        &mut self,
        index: usize,
        time_s: f64,
        value: f64,
        period_s: Option<f64>,
    ) -> Result<(), Fault> {
        if !(value >= 0.0 && value.is_finite()) {
            return Err(Fault::Skip("has a negative rate"));
        } else if time_s.abs() >= MAX_TIME_S {
            return Err(Fault::Skip("has no readable time"));
        } else if self.samples >= MAX_SAMPLES {
            return Err(Fault::Stop("more than the limit of 4 million rates".to_owned()));
        }
        let series = &mut self.all[index];
        series.stated = series.stated.or(period_s.map(Quantity::Per));
        let value = match (series.stated, period_s) {
            (Some(Quantity::Per(own_s)), Some(period_s)) if own_s != period_s => {
                value * own_s / period_s
            }
            _ => value,
        };
        match series.samples.insert((time_s * 1e6).round() as i64, value) {
            Some(before) => self.conflicts += u64::from(before != value),
            None => self.samples += 1,
        }
        Ok(())
    }

    /// The recording, and what was left out of it.
    pub(super) fn finish(mut self, args: &TrafficArgs) -> anyhow::Result<(Recording, Vec<String>)> {
        self.all.retain(|series| !series.samples.is_empty());
        align(&mut self.all);
        let choice::Choice { series, mut left_out, mut notes } = choice::choose(self.all, args)?;
        notes.extend(partial_gaps_note(&series));
        let mut rates = Rates {
            holds: self.holds_rates,
            is_sampled: self.is_sampled,
            gaps: args.gaps,
            ..Rates::default()
        };
        let mut read_as: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (one, (quantity, assumption)) in
            series.iter().zip(quantity::of_each(&series, args.values)?)
        {
            notes.extend(assumption.filter(|note| !notes.contains(note)));
            read_as.entry(quantity.to_string()).or_default().push(one.name.shown());
            rates.add(&one.samples, quantity);
        }
        ensure!(
            rates.len() > 1,
            "it needs rates at two or more times, since the last holds as long as the one before"
        );

        let values = read_as.into_iter().map(|(quantity, names)| match &names[..] {
            [only] => format!("{only}, as {quantity}"),
            [_, _] | [_, _, _] => format!("the sum of {}, as {quantity}", names.join(" and ")),
            _ => format!("the sum of {} series, as {quantity}", names.len()),
        });
        let mut recording = rates.finish()?;
        recording
            .statement
            .insert(0, format!("Values: {}.", values.collect::<Vec<_>>().join("; ")));
        if self.conflicts > 0 {
            notes.push(format!(
                "{} times have two different values, of which the later is used. To add them up, name each row's series in a column `series`.",
                self.conflicts
            ));
        }
        if self.unusable > 0 {
            notes.push(format!("Skipped {} samples that are not a rate.", self.unusable));
            left_out.push(format!("samples that are not a rate ({})", self.unusable));
        }
        left_out.extend(
            (!self.unread_columns.is_empty())
                .then(|| format!("other columns ({})", list(self.unread_columns))),
        );
        recording.notes.splice(0..0, notes);
        recording.skipped_lines = self.unusable;
        Ok((recording, left_out))
    }
}

/// Names the larger series that pause while others go on, since the sum is then too low.
fn partial_gaps_note(all: &[RateSeries]) -> Option<String> {
    let times_us: BTreeSet<i64> =
        all.iter().flat_map(|series| series.samples.keys().copied()).collect();
    let least_mean = all.iter().map(RateSeries::mean).sum::<f64>() / 10.0;
    let pauses = |series: &&RateSeries| {
        let ends = series.samples.keys().next().zip(series.samples.keys().next_back());
        series.mean() >= least_mean
            && ends.is_some_and(|(first, last)| {
                times_us.range(first..=last).count() > series.samples.len()
            })
    };
    let paused: Vec<String> = all.iter().filter(pauses).map(|series| series.name.shown()).collect();
    (!paused.is_empty()).then(|| format!("Gap: there is no data for {} at times when other series have some. It counts as no requests there.", list(paused)))
}

/// Moves series that were scraped at different moments onto shared times, so that they add up and do not alternate.
fn align(all: &mut [RateSeries]) {
    let mut steps_us: Vec<i64> =
        all.iter().filter_map(|series| usual_step_us(series.samples.keys().copied())).collect();
    steps_us.sort_unstable();
    let Some(&step_us) = steps_us.get(steps_us.len() / 2).filter(|_| steps_us.len() > 1) else {
        return;
    };
    let times_us: BTreeSet<i64> =
        all.iter().flat_map(|series| series.samples.keys().copied()).collect();
    let too_close = times_us
        .iter()
        .zip(times_us.iter().skip(1))
        .filter(|(a, b)| 10 * (*b - *a) < 9 * step_us)
        .count();
    let is_alike = |other_us: &i64| other_us.abs_diff(step_us) <= step_us.unsigned_abs() / 10;
    let Some(&origin_us) = times_us
        .first()
        .filter(|_| 3 * too_close > times_us.len() && steps_us.iter().all(is_alike))
    else {
        return;
    };
    for series in all {
        let Some(&first_us) = series.samples.keys().next() else { continue };
        let slot = |time_us: i64| {
            (first_us - origin_us) / step_us + (time_us - first_us + step_us / 2) / step_us
        };
        series.samples = series
            .samples
            .iter()
            .map(|(time_us, value)| (origin_us + slot(*time_us) * step_us, *value))
            .collect();
    }
}
