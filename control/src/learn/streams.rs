//! What a replica can do with streams, which show it directly.
//!
//! The gaps between chunks lie on the line `gap(n) = gap × (1 + slowdown × (n − 1))`, for `n` streams flowing.
//! The batch is the most that flow at once while others wait for their first byte. A replica's slots are
//! its batch, or fewer if the gaps would grow too long first. The service time is a stream's with all slots taken.

use common::{
    message::{Capacity, LoadBin, Observation, Pace, StreamTraffic},
    spec::{MAX_SLOTS, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use crate::window::{Ewma, Recent};

/// The share of the work that is streams: above the first a service streams, below the second it no longer does.
const STREAMING_SHARES: (f64, f64) = (0.5, 0.25);
const SHARE_MEMORY_S: f64 = 30.0;
const PACE_MEMORY_S: f64 = 600.0;
/// The mean length is of about this many streams, within these times.
const LENGTH_STREAMS: f64 = 300.0;
const LENGTH_MEMORY_S: (f64, f64) = (20.0, 300.0);
/// Added to the variance of `n`, so that a narrow range shows little slope.
const LEVEL_DOUBT: f64 = 0.1;
/// A first byte has waited for a slot if it takes this multiple of the usual time, and this much more.
const QUEUED_RATIO: f64 = 1.5;
const QUEUED_EXTRA_S: f64 = 0.05;
const LEAST_QUEUED_SECONDS: usize = 2;
const QUEUED_SECONDS_KEPT: usize = 20;
/// Past this stretch, any number of further streams adds less than a third to the throughput.
const MAX_STRETCH: f64 = 4.0;
/// Single gaps vary, so the mean one stays this far within the objective.
const GAP_MARGIN: f64 = 0.9;
/// The most streams that the gaps allow stands until the estimate is this share, and one stream, higher.
const LEAST_RISE: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct StreamEstimator {
    streaming_share: Ewma,
    is_streaming: bool,
    line: GapLine,
    first_byte_s: Ewma,
    /// Of late: a stream's time from its first byte, the gap, and the streams that end in a second.
    length_s: Ewma,
    gap_s: Ewma,
    ends_per_s: Ewma,
    most_flowing: u32,
    /// The most that flowed in each of the last seconds in which streams had waited for a slot.
    flowing_when_queued: Recent<u32>,
    allowed_by_gaps: Option<u32>,
}

/// Means over chunks, for a least-squares line of the gap on `x = n − 1`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct GapLine {
    x: Ewma,
    x_squared: Ewma,
    gap_s: Ewma,
    x_gap_s: Ewma,
}

fn sum_of<'a>(bins: impl IntoIterator<Item = &'a LoadBin>) -> LoadBin {
    let mut sum = LoadBin::default();
    bins.into_iter().for_each(|bin| sum.merge(bin));
    sum
}

impl GapLine {
    fn add(&mut self, gaps: &[LoadBin]) {
        let sum = |of: fn(f64, &LoadBin) -> f64| -> f64 {
            gaps.iter().map(|bin| of(f64::from(bin.outstanding) - 1.0, bin)).sum()
        };
        let all = sum_of(gaps);
        self.x.add(sum(|x, bin| x * bin.count), all.count, PACE_MEMORY_S);
        self.x_squared.add(sum(|x, bin| x * x * bin.count), all.count, PACE_MEMORY_S);
        self.gap_s.add(all.sum_s, all.count, PACE_MEMORY_S);
        self.x_gap_s.add(sum(|x, bin| x * bin.sum_s), all.count, PACE_MEMORY_S);
    }

    /// The gap of a stream that is alone, and the slowdown.
    fn fit(&self) -> Option<(f64, f64)> {
        let (x, gap_s) = (self.x.mean()?, self.gap_s.mean()?.max(1e-6));
        let variance = (self.x_squared.mean()? - x * x).max(0.0);
        // At the steepest, streams share one processor.
        let slope_s = ((self.x_gap_s.mean()? - x * gap_s) / (variance + LEVEL_DOUBT))
            .clamp(0.0, gap_s / (1.0 + x.max(0.0)));
        let alone_s = (gap_s - slope_s * x).max(1e-6);
        Some((alone_s, (slope_s / alone_s).min(1.0)))
    }
}

impl StreamEstimator {
    /// `None` unless the work is mostly streams.
    pub(super) fn observe(&mut self, spec: &ServiceSpec, seen: &Observation) -> Option<Capacity> {
        if seen.streaming.is_none() && self.most_flowing == 0 {
            return None;
        }
        let none = StreamTraffic::default();
        let streaming = seen.streaming.as_ref().unwrap_or(&none);
        self.learn(streaming, seen);
        let (gap_s, slowdown) = self.line.fit().filter(|_| self.is_streaming)?;
        let pace = Pace { first_byte_s: self.first_byte_s.mean()?, gap_s, slowdown };

        let longest_gap_s = spec.chunk_gap_s.filter(|most_s| gap_s < GAP_MARGIN * most_s);
        let stretch = longest_gap_s.map_or(MAX_STRETCH, |most_s| GAP_MARGIN * most_s / gap_s);
        let allowed = (1.0 + (stretch.min(MAX_STRETCH) - 1.0) / slowdown.max(1e-9)) as u32;
        let stands = |before: &u32| {
            *before <= allowed
                && f64::from(allowed) <= f64::from(*before) * (1.0 + LEAST_RISE) + 1.0
        };
        let allowed = self.allowed_by_gaps.filter(stands).unwrap_or(allowed.min(MAX_SLOTS));
        self.allowed_by_gaps = Some(allowed);

        let queued = self.flowing_when_queued.newest_first();
        let is_queue_seen = queued.len() >= LEAST_QUEUED_SECONDS;
        let batch = spec.slots.or(queued.max().copied().filter(|_| is_queue_seen));
        let slots = batch.unwrap_or(self.most_flowing).min(allowed).max(1);
        let slots_at_most = batch.unwrap_or(2 * self.most_flowing).min(allowed).max(1);
        let service_s =
            self.length_s.mean().zip(self.gap_s.mean()).map(|(length_s, late_gap_s)| {
                let chunks = length_s / late_gap_s.max(1e-6);
                (pace.first_byte_s + chunks * gap_s * pace.stretch(slots)).min(3_600.0)
            });
        Some(Capacity {
            service_s,
            slots,
            slots_at_most,
            shares_cores: slots == allowed && batch != Some(slots),
            pace: Some(pace),
            answer_s: Some(pace.first_byte_s),
            out_of_reach: spec.chunk_gap_s.is_some_and(|most_s| gap_s > most_s),
            ..Capacity::default()
        })
    }

    fn learn(&mut self, streaming: &StreamTraffic, seen: &Observation) {
        let (flowing, gaps) = (streaming.most_flowing, sum_of(&streaming.gaps));
        self.most_flowing = self.most_flowing.max(flowing);
        let busy_s = seen.occupancy.work_s(self.most_flowing);
        self.streaming_share.add(gaps.sum_s, busy_s, SHARE_MEMORY_S);
        let least = if self.is_streaming { STREAMING_SHARES.1 } else { STREAMING_SHARES.0 };
        self.is_streaming = self.streaming_share.mean().map_or(self.is_streaming, |it| it > least);

        // What is known stands while there are no streams.
        if gaps.count > 0.0 {
            self.line.add(&streaming.gaps);
            let work = seen.work.as_ref().map(|work| &work.all);
            let ends = work.map_or(0.0, |work| work.count() as f64);
            self.ends_per_s.add(ends, 1.0, LENGTH_MEMORY_S.0);
            let memory_s = (LENGTH_STREAMS / self.ends_per_s.mean().unwrap_or(0.0).max(1e-9))
                .clamp(LENGTH_MEMORY_S.0, LENGTH_MEMORY_S.1);
            let mean_s = work.and_then(|work| work.mean_s()).unwrap_or(0.0);
            self.length_s.add(ends * mean_s, ends, memory_s);
            self.gap_s.add(gaps.sum_s, gaps.count, memory_s);
        }

        let had_room = |bin: &&LoadBin| bin.outstanding <= flowing;
        let prompt = sum_of(streaming.first_bytes.iter().filter(had_room));
        if prompt.count > 0.0 {
            self.first_byte_s.add(prompt.sum_s, prompt.count, SHARE_MEMORY_S);
        }
        let others = sum_of(streaming.first_bytes.iter().filter(|bin| !had_room(bin)));
        let has_queued = self.first_byte_s.mean().is_some_and(|usual_s| {
            others.sum_s > others.count * (QUEUED_RATIO * usual_s + QUEUED_EXTRA_S)
        });
        if self.flowing_when_queued.newest_first().max().is_some_and(|batch| flowing > *batch)
            && !has_queued
        {
            // More flow than ever did in a queue, so that was not the limit, or no longer is.
            self.flowing_when_queued = Recent::default();
        }
        if has_queued {
            self.flowing_when_queued.push(flowing, QUEUED_SECONDS_KEPT);
        }
    }
}
