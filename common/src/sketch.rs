use serde::{Deserialize, Serialize};

const BUCKETS_PER_OCTAVE_LOG2: u32 = 5;
const MANTISSA_SHIFT: u32 = 52 - BUCKETS_PER_OCTAVE_LOG2;
const ONE_MICROSECOND_KEY: u64 = 1f64.to_bits() >> MANTISSA_SHIFT;

/// A mergeable latency histogram: sorted `[bucket, count]` pairs.
///
/// Bucket `b` begins at `2^(b / 32) * (1 + (b % 32) / 32)` microseconds, so none is wider than 3.2%.
/// The layout is part of the wire format, and is plain enough to decode in any language.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u16, u32)>")]
pub struct Sketch(Vec<(u16, u32)>);

impl Sketch {
    /// Buckets span 1 µs to 71 minutes; times outside count in the nearest one.
    pub const BUCKETS: usize = 32 << BUCKETS_PER_OCTAVE_LOG2;

    fn bucket_of(seconds: f64) -> u16 {
        let key = (seconds * 1e6).max(1.0).to_bits() >> MANTISSA_SHIFT;
        (key - ONE_MICROSECOND_KEY).min(Self::BUCKETS as u64 - 1) as u16
    }

    fn start_s(bucket: u16) -> f64 {
        f64::from_bits((u64::from(bucket) + ONE_MICROSECOND_KEY) << MANTISSA_SHIFT) / 1e6
    }

    pub fn record(&mut self, seconds: f64) {
        self.record_many(seconds, 1);
    }

    pub fn record_many(&mut self, seconds: f64, count: u32) {
        self.add(Self::bucket_of(seconds), count);
    }

    fn add(&mut self, bucket: u16, count: u32) {
        match self.0.binary_search_by_key(&bucket, |pair| pair.0) {
            Ok(index) => self.0[index].1 = self.0[index].1.saturating_add(count),
            Err(index) if count > 0 => self.0.insert(index, (bucket, count)),
            Err(_) => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        // One pass over both, unless searching for each of a few buckets is quicker.
        if 8 * other.0.len() <= self.0.len() {
            for &(bucket, count) in &other.0 {
                self.add(bucket, count);
            }
            return;
        }
        let mut merged = Vec::with_capacity(self.0.len() + other.0.len());
        let mut theirs = other.0.iter().copied().peekable();
        for &(bucket, count) in &self.0 {
            while let Some(lower) = theirs.next_if(|pair| pair.0 < bucket) {
                merged.push(lower);
            }
            let same = theirs.next_if(|pair| pair.0 == bucket);
            merged.push((bucket, count.saturating_add(same.map_or(0, |pair| pair.1))));
        }
        merged.extend(theirs);
        self.0 = merged;
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|pair| u64::from(pair.1)).sum()
    }

    /// Each occupied bucket as `(start_s, end_s, count)`.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64, f64)> + '_ {
        self.0.iter().map(|&(bucket, count)| {
            (Self::start_s(bucket), Self::start_s(bucket + 1), f64::from(count))
        })
    }

    /// How many times are at most `limit_s`, taking them as spread evenly within a bucket.
    pub fn count_within(&self, limit_s: f64) -> f64 {
        self.buckets()
            .map(|(start, end, count)| count * ((limit_s - start) / (end - start)).clamp(0.0, 1.0))
            .sum()
    }

    /// The nearest-rank quantile, `share` being from 0 to 1; `None` when nothing was recorded.
    pub fn quantile_s(&self, share: f64) -> Option<f64> {
        let mut rank = crate::spec::nearest_rank(share, self.count() as f64);
        for (start, end, count) in self.buckets() {
            if rank <= count {
                return Some(start + (end - start) * (rank - 0.5) / count);
            }
            rank -= count;
        }
        None
    }

    pub fn mean_s(&self) -> Option<f64> {
        let total_s: f64 =
            self.buckets().map(|(start, end, count)| count * (start + end) / 2.0).sum();
        (!self.0.is_empty()).then(|| total_s / self.count() as f64)
    }
}

impl TryFrom<Vec<(u16, u32)>> for Sketch {
    type Error = &'static str;

    fn try_from(pairs: Vec<(u16, u32)>) -> Result<Self, Self::Error> {
        let in_range =
            pairs.iter().all(|&(bucket, count)| usize::from(bucket) < Self::BUCKETS && count > 0);
        if in_range && pairs.is_sorted_by(|a, b| a.0 < b.0) {
            Ok(Self(pairs))
        } else {
            Err("sketch buckets must be ascending, below 1024 and not empty")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_halves_give_the_quantiles_of_the_whole() {
        let (mut fast, mut slow) = (Sketch::default(), Sketch::default());
        for ms in 1..=1000 {
            if ms <= 900 { &mut fast } else { &mut slow }.record(f64::from(ms) / 1e3);
        }
        fast.merge(&slow);
        for (share, exact_s) in [(0.1, 0.1), (0.5, 0.5), (0.95, 0.95)] {
            assert!((fast.quantile_s(share).unwrap() / exact_s - 1.0).abs() < 0.016);
        }
        assert!((fast.count_within(0.6) - 600.0).abs() < 1.5);
        assert_eq!(Sketch::default().quantile_s(0.5), None);
    }

    #[test]
    fn any_number_finds_a_bucket_and_bad_buckets_are_refused() {
        let mut sketch = Sketch::default();
        [f64::NAN, -1.0, 0.0, 1e308, f64::INFINITY]
            .into_iter()
            .for_each(|seconds| sketch.record(seconds));
        assert_eq!(sketch.0, [(0, 3), (1023, 2)]);
        for bad in ["[[5,1],[4,1]]", "[[1024,1]]", "[[1,0]]"] {
            assert!(serde_json::from_str::<Sketch>(bad).is_err());
        }
    }
}
