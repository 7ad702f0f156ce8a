//! Gathers single requests, in any order and in bounded memory.

use std::collections::BTreeMap;

use anyhow::ensure;
use common::service_time::ServiceTime;
use rand::RngExt;
use sim::{Ignored, Traffic, seeded};

use super::{
    MAX_DURATION_S, Recording,
    args::Gaps,
    gaps::{self, Cuts},
    origin_s,
    rates::SPREADSHEET_DAYS,
    unqueued,
    wording::{EARLIEST_UNIX_S, counted, moment},
};
use crate::input::Fault;

/// Of a longer log, only the count of each second is kept.
const MAX_EXACT_REQUESTS: usize = 2_000_000;
const MAX_LATENCY_S: f64 = 86_400.0;
/// Past the year 5000.
const MAX_STAMP_S: f64 = 1e11;
const TOO_LONG: &str = "stretches the traffic past the limit of 366 days";

/// One line of a log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) stamp_s: f64,
    /// Whether the stamp is of the request's end.
    pub(super) marks_end: bool,
    pub(super) latency_s: Option<f64>,
    pub(super) is_served: bool,
    /// `None` unless paths are to be ignored, and the line has one.
    pub(super) is_ignored: Option<bool>,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Whether each latency is the request's own service time, free of queueing.
    pub(super) has_service_times: bool,
    pub(super) gaps: Option<Gaps>,
    first: Vec<Entry>,
    total: u64,
    untimed: u64,
    /// Each second's count, by the minute, so that a gap takes no memory.
    minutes: BTreeMap<i64, [u32; 60]>,
    has_fractions: bool,
    has_seconds: bool,
}

impl Entry {
    pub(super) fn arrival_s(&self) -> f64 {
        self.stamp_s - self.latency_s.filter(|_| self.marks_end).unwrap_or(0.0)
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        if self.latency_s.is_some_and(|seconds| !(0.0..=MAX_LATENCY_S).contains(&seconds)) {
            return Err(Fault::Skip("has a duration that is negative or longer than a day"));
        }
        (self.stamp_s.abs() < MAX_STAMP_S).then_some(()).ok_or(Fault::Skip("has no readable time"))
    }
}

impl Requests {
    pub(super) fn add(&mut self, entry: Entry) -> Result<(), Fault> {
        self.has_fractions |= entry.stamp_s.fract() != 0.0;
        self.has_seconds |= entry.stamp_s % 60.0 != 0.0;
        // A stamp cut to the second is on average half a second early.
        let second =
            (entry.arrival_s() + if self.has_fractions { 0.0 } else { 0.5 }).floor() as i64;
        let counts = self.minutes.entry(second.div_euclid(60)).or_insert([0; 60]);
        let count = &mut counts[second.rem_euclid(60) as usize];
        *count = count.saturating_add(1);
        if self.minutes.len() as f64 > MAX_DURATION_S / 60.0 + 1.0 {
            return Err(Fault::Stop(format!("its time {TOO_LONG}")));
        }
        self.total += 1;
        self.untimed += u64::from(entry.latency_s.is_none());
        if self.first.len() < MAX_EXACT_REQUESTS {
            self.first.push(entry);
        }
        Ok(())
    }

    /// The seconds that have requests, in order, with their counts.
    fn seconds(&self) -> impl DoubleEndedIterator<Item = (i64, u32)> + Clone {
        let all = self.minutes.iter().flat_map(|(minute, counts)| {
            counts
                .iter()
                .enumerate()
                .map(move |(second, count)| (60 * minute + second as i64, *count))
        });
        all.filter(|second| second.1 > 0)
    }

    /// The latencies of the requests that were served, in the file's order.
    pub(super) fn served_latencies_s(&self) -> Vec<f64> {
        self.first
            .iter()
            .filter(|entry| entry.is_served)
            .filter_map(|entry| entry.latency_s)
            .collect()
    }

    fn first_and_last_s(&self) -> (f64, f64) {
        let time_s = |second: Option<(i64, u32)>| second.map_or(0.0, |second| second.0 as f64);
        (time_s(self.seconds().next()), time_s(self.seconds().next_back()))
    }

    pub(super) fn span(&self) -> String {
        let (first_s, last_s) = self.first_and_last_s();
        let failed = self.first.iter().filter(|entry| !entry.is_served).count();
        let mut span = format!(
            "Span: {} from {} to {}",
            counted(self.total, "request"),
            moment(first_s),
            moment(last_s)
        );
        if failed > 0 && self.total == self.first.len() as u64 {
            span += &format!("; {failed} not served");
        }
        if (1..self.total).contains(&self.untimed) {
            span += &format!("; {} with no latency", self.untimed);
        }
        span + "."
    }

    pub(super) fn finish(mut self, seed: u64) -> anyhow::Result<Recording> {
        ensure!(self.total > 0, "it has no requests");
        let (first_s, last_s) = self.first_and_last_s();
        let is_clock_time = gaps::second_of(self.seconds(), self.total / 2) >= EARLIEST_UNIX_S;
        let shares_seconds = self.seconds().any(|second| second.1 > 1);
        ensure!(
            self.has_seconds || !is_clock_time || !shares_seconds || last_s - first_s < 60.0,
            "its timestamps have no seconds: export them with seconds, or as time,count rows"
        );
        let (gaps, mut notes) = gaps::in_log(self.seconds(), is_clock_time, self.gaps);
        let cuts = Cuts::new(&gaps);
        ensure!(last_s - cuts.before_s(last_s) - first_s <= MAX_DURATION_S, "its time {TOO_LONG}");
        if SPREADSHEET_DAYS.contains(&first_s) {
            notes.push("Times are read as seconds. If they are a spreadsheet's day numbers, format them as dates.".to_owned());
        }
        let (origin_s, statement) = (origin_s(first_s), vec![self.span()]);
        let mut entries = std::mem::take(&mut self.first);
        for entry in &mut entries {
            let stamp_s = entry.stamp_s - origin_s - cuts.before_s(entry.arrival_s());
            entry.stamp_s = (stamp_s * 1e6).round() / 1e6;
        }
        // Sorting first makes the result the same in whatever order the lines came.
        let sort = |entries: &mut [Entry]| {
            let latency_s =
                |entry: &Entry| entry.latency_s.filter(|_| !self.has_service_times).unwrap_or(0.0);
            entries.sort_by(|a, b| {
                a.arrival_s().total_cmp(&b.arrival_s()).then(latency_s(a).total_cmp(&latency_s(b)))
            });
        };
        sort(&mut entries);
        let is_spread =
            !self.has_fractions && (is_clock_time || shares_seconds && !self.has_service_times);
        if is_spread {
            let mut rng = seeded(seed, 3);
            entries.iter_mut().for_each(|entry| entry.stamp_s += rng.random::<f64>());
            sort(&mut entries);
            notes.push(
                "Timestamps are whole seconds, so requests are spread at random within theirs."
                    .to_owned(),
            );
        }

        let (service_time, ignored) = (self.service_time(&entries, false), self.ignored(&entries));
        let traffic = if self.total > entries.len() as u64 {
            notes.push(
                "The log is long, so only the number of requests in each second is kept."
                    .to_owned(),
            );
            let index = |time_s: f64| (time_s - origin_s - cuts.before_s(time_s)) as usize;
            let mut per_second = vec![0_u32; index(last_s) + 1];
            for (second, count) in self.seconds() {
                let sum = &mut per_second[index(second as f64)];
                *sum = sum.saturating_add(count);
            }
            Traffic::Counts { per_second }
        } else {
            // Spreading can move the first arrival into another second, which would lengthen the run.
            let first_s = entries[0].arrival_s();
            let shift_s =
                Some(if is_spread && entries[0].marks_end { first_s } else { first_s.floor() })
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
        Ok(Recording { service_time, ignored, statement, notes, ..Recording::new(traffic) })
    }

    fn ignored(&self, entries: &[Entry]) -> Option<Ignored> {
        entries.iter().any(|entry| entry.is_ignored.is_some()).then(|| Ignored {
            marks: entries.iter().map(|entry| entry.is_ignored == Some(true)).collect(),
            service_time: self.service_time(entries, true).map(|fitted| fitted.0),
        })
    }

    fn service_time(&self, entries: &[Entry], of_ignored: bool) -> Option<(ServiceTime, String)> {
        if !self.has_service_times {
            return unqueued::service_time(entries, of_ignored);
        }
        let model =
            sim::fit::empirical(entries.iter().filter_map(|entry| entry.latency_s).collect());
        Some((model, "as the file gives it for each request".to_owned()))
    }
}
