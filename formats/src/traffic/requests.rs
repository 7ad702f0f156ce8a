//! Gathers single requests, in any order and in bounded memory.

use std::collections::VecDeque;

use anyhow::ensure;
use common::service_time::ServiceTime;
use rand::RngExt;
use sim::{Traffic, seeded};

use super::{MAX_DURATION_S, Recording, origin_s, rates::SPREADSHEET_DAYS, unqueued};
use crate::input::Fault;

/// Of a longer log, only the count of each second is kept.
const MAX_EXACT_REQUESTS: usize = 2_000_000;
const MAX_LATENCY_S: f64 = 86_400.0;
/// Smaller times are seconds from a trace's start, not readings of a clock.
const EARLIEST_UNIX_S: f64 = 1e8;

/// One line of a log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) stamp_s: f64,
    /// Whether the stamp is of the request's end.
    pub(super) marks_end: bool,
    pub(super) latency_s: Option<f64>,
    pub(super) is_served: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Whether each latency is the request's own service time, free of queueing.
    pub(super) has_service_times: bool,
    first: Vec<Entry>,
    total: u64,
    /// From `first_second` on.
    per_second: VecDeque<u32>,
    first_second: f64,
    has_fractions: bool,
    has_seconds: bool,
}

impl Entry {
    pub(super) fn arrival_s(&self) -> f64 {
        self.stamp_s - self.latency_s.filter(|_| self.marks_end).unwrap_or(0.0)
    }
}

impl Requests {
    pub(super) fn add(&mut self, entry: Entry) -> Result<(), Fault> {
        if entry.latency_s.is_some_and(|seconds| !(0.0..=MAX_LATENCY_S).contains(&seconds)) {
            return Err(Fault::Skip("has a duration that is negative or longer than a day"));
        }
        self.has_fractions |= entry.stamp_s.fract() != 0.0;
        self.has_seconds |= entry.stamp_s % 60.0 != 0.0;
        // A stamp cut to the second is on average half a second early.
        self.count((entry.arrival_s() + if self.has_fractions { 0.0 } else { 0.5 }).floor())?;
        if self.first.len() < MAX_EXACT_REQUESTS {
            self.first.push(entry);
        }
        Ok(())
    }

    fn count(&mut self, second: f64) -> Result<(), Fault> {
        if self.total == 0 {
            self.first_second = second;
        }
        let offset = second - self.first_second;
        if offset.max(self.per_second.len() as f64 - offset) > MAX_DURATION_S {
            return Err(Fault::Stop(
                "its time stretches the traffic past the limit of 366 days".to_owned(),
            ));
        }
        (0..-offset as u64).for_each(|_| self.per_second.push_front(0));
        self.first_second = self.first_second.min(second);
        let index = offset as usize;
        self.per_second.resize(self.per_second.len().max(index + 1), 0);
        self.per_second[index] = self.per_second[index].saturating_add(1);
        self.total += 1;
        Ok(())
    }

    pub(super) fn finish(mut self, seed: u64) -> anyhow::Result<Recording> {
        ensure!(self.total > 0, "it has no requests");
        let is_clock_time = self.first_second >= EARLIEST_UNIX_S;
        let shares_seconds = self.per_second.iter().any(|count| *count > 1);
        ensure!(
            self.has_seconds || !is_clock_time || !shares_seconds || self.per_second.len() == 1,
            "its timestamps have no seconds: export them with seconds, or as time,count rows"
        );
        let mut notes = Vec::new();
        if SPREADSHEET_DAYS.contains(&self.first_second) {
            notes.push("Times are read as seconds. If they are a spreadsheet's day numbers, format them as dates.".to_owned());
        }
        let origin_s = origin_s(self.first_second);
        let mut entries = std::mem::take(&mut self.first);
        entries
            .iter_mut()
            .for_each(|entry| entry.stamp_s = ((entry.stamp_s - origin_s) * 1e6).round() / 1e6);
        // Sorting first makes the result the same in whatever order the lines came.
        let sort = |entries: &mut [Entry]| {
            let latency_s =
                |entry: &Entry| entry.latency_s.filter(|_| !self.has_service_times).unwrap_or(0.0);
            entries.sort_by(|a, b| {
                a.arrival_s().total_cmp(&b.arrival_s()).then(latency_s(a).total_cmp(&latency_s(b)))
            });
        };
        sort(&mut entries);
        if !self.has_fractions && (is_clock_time || shares_seconds && !self.has_service_times) {
            let mut rng = seeded(seed, 3);
            entries.iter_mut().for_each(|entry| entry.stamp_s += rng.random::<f64>());
            sort(&mut entries);
            notes.push(
                "Timestamps are whole seconds, so requests are spread at random within theirs."
                    .to_owned(),
            );
        }

        let service_time = self.service_time(&entries);
        let traffic = if self.total > entries.len() as u64 {
            notes.push(
                "The log is long, so only the number of requests in each second is kept."
                    .to_owned(),
            );
            let before = std::iter::repeat_n(0, (self.first_second - origin_s) as usize);
            Traffic::Counts { per_second: before.chain(self.per_second).collect() }
        } else {
            // Spreading can move the first arrival into another second.
            let shift_s = Some(entries[0].arrival_s().floor())
                .filter(|first_s| is_clock_time || *first_s < 0.0)
                .unwrap_or(0.0);
            let own_times_s = entries
                .iter()
                .filter_map(|entry| entry.latency_s.filter(|_| self.has_service_times));
            Traffic::Requests {
                times_s: entries.iter().map(|entry| entry.arrival_s() - shift_s).collect(),
                service_s: own_times_s.collect(),
            }
        };
        Ok(Recording { service_time, notes, ..Recording::new(traffic) })
    }

    fn service_time(&self, entries: &[Entry]) -> Option<(ServiceTime, String)> {
        if !self.has_service_times {
            return unqueued::service_time(entries);
        }
        let model =
            sim::fit::empirical(entries.iter().filter_map(|entry| entry.latency_s).collect());
        Some((model, "as the file gives it for each request".to_owned()))
    }
}
