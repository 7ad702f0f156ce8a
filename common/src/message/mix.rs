//! What a report says where a service's requests are not all alike: its routes, and its streams.

use serde::{Deserialize, Serialize};

use super::{Cohort, LoadBin, MAX_REQUESTS, MAX_TIME_S, up_to};
use crate::{
    Sketch, route,
    units::{Seconds, Share},
};

/// In one report.
pub(super) const MAX_ROUTES: usize = 256;

/// One route's part of a report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteTraffic {
    /// A path with its ids folded, a pattern of `slo.ignore`, or empty for all that found no room.
    pub route: String,
    pub arrivals: u32,
    pub finished: Vec<Cohort>,
    #[serde(skip_serializing_if = "Sketch::is_empty")]
    pub unqueued: Sketch,
    /// The usual work of one request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_s: Option<f64>,
    /// Requests that a replica turned away at once with 429.
    #[serde(skip_serializing_if = "is_zero")]
    pub refused: u32,
    /// Of each stream that ended, the longest time between two chunks.
    #[serde(skip_serializing_if = "Sketch::is_empty")]
    pub longest_gaps: Sketch,
    /// Streams that failed after their first byte.
    #[serde(skip_serializing_if = "is_zero")]
    pub broken: u32,
}

/// How long requests kept their replicas busy, where that is not the latency that is judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// From dispatch to the end; of a stream, from its first byte.
    pub all: Sketch,
    /// Those that found their replica idle.
    pub unqueued: Sketch,
}

/// Requests that are judged, but are too small to size by: probes, idle connections and slow clients' downloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weightless {
    pub arrivals: u32,
    pub succeeded: u32,
    /// Their work in all.
    pub work_s: f64,
}

/// The streams that end by themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamTraffic {
    /// The most that one replica had past their first byte at once.
    pub most_flowing: u32,
    /// Times from dispatch to the first byte.
    pub first_bytes: Vec<LoadBin>,
    /// Times between two chunks, by how many streams their replica had flowing.
    pub gaps: Vec<LoadBin>,
}

/// How a replica sends a stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// Once the stream has a slot.
    pub first_byte_s: f64,
    /// Between two chunks of a stream that is alone.
    pub gap_s: f64,
    /// The share of `gap_s` that each further stream on the replica adds.
    pub slowdown: f64,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl RouteTraffic {
    pub(super) fn merge(&mut self, later: &Self) {
        for cohort in &later.finished {
            Cohort::entry(&mut self.finished, cohort.age).merge(&cohort.latency);
        }
        self.unqueued.merge(&later.unqueued);
        self.longest_gaps.merge(&later.longest_gaps);
        self.arrivals = self.arrivals.saturating_add(later.arrivals);
        self.refused = self.refused.saturating_add(later.refused);
        self.broken = self.broken.saturating_add(later.broken);
        self.work_s = later.work_s;
    }

    pub(super) fn is_sane(&self) -> bool {
        let counts = [self.arrivals, self.refused, self.broken].map(f64::from);
        self.route.len() <= route::MAX_BYTES
            && up_to(MAX_REQUESTS, counts.into_iter().chain([self.longest_gaps.count() as f64]))
            && up_to(MAX_REQUESTS, self.finished.iter().map(|cohort| cohort.latency.count() as f64))
            && up_to(MAX_TIME_S, self.work_s)
    }
}

impl Work {
    /// `outstanding` is the replica's count at dispatch, this request included.
    pub fn record(&mut self, outstanding: u32, work_s: f64) {
        self.all.record(work_s);
        if outstanding == 1 {
            self.unqueued.record(work_s);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.all.merge(&other.all);
        self.unqueued.merge(&other.unqueued);
    }
}

impl Weightless {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl StreamTraffic {
    pub fn merge(&mut self, other: &Self) {
        self.most_flowing = self.most_flowing.max(other.most_flowing);
        LoadBin::merge_all(&mut self.first_bytes, &other.first_bytes);
        LoadBin::merge_all(&mut self.gaps, &other.gaps);
    }

    pub(super) fn is_sane(&self) -> bool {
        self.most_flowing <= crate::spec::MAX_SLOTS
            && self.first_bytes.iter().chain(&self.gaps).all(LoadBin::is_sane)
    }
}

/// `FIRST_BYTE:GAP[:SLOWDOWN]`.
impl std::str::FromStr for Pace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let mut parts = text.split(':').map(str::trim);
            let mut seconds = || Some(parts.next()?.parse::<Seconds>().ok()?.0);
            let (first_byte_s, gap_s) = (seconds()?, seconds()?);
            let slowdown = parts.next().map_or(Ok(Share(0.0)), str::parse).ok()?.0;
            parts.next().is_none().then_some(Self { first_byte_s, gap_s, slowdown })
        };
        read().filter(Self::is_sane).ok_or_else(|| {
            "give the time to the first byte, the gap between chunks, and how much each further stream adds to that gap (at most 100%), as in 150ms:25ms:4%".to_owned()
        })
    }
}

impl Pace {
    /// How many times slower than alone each of `flowing` streams is.
    #[inline]
    pub fn stretch(&self, flowing: u32) -> f64 {
        1.0 + self.slowdown * f64::from(flowing.saturating_sub(1))
    }

    pub fn is_sane(&self) -> bool {
        up_to(MAX_TIME_S, [self.first_byte_s, self.gap_s])
            && self.gap_s >= 1e-6
            && up_to(1.0, [self.slowdown])
    }
}
