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

// This crate is built for size. What is marked inline is built by its callers, for speed.
impl Sketch {
    /// Buckets span 1 µs to 71 minutes; times outside count in the nearest one.
    pub const BUCKETS: usize = 32 << BUCKETS_PER_OCTAVE_LOG2;

    #[inline]
    fn bucket_of(seconds: f64) -> u16 {
        let key = (seconds * 1e6).max(1.0).to_bits() >> MANTISSA_SHIFT;
        (key - ONE_MICROSECOND_KEY).min(Self::BUCKETS as u64 - 1) as u16
    }

    #[inline]
    fn start_s(bucket: u16) -> f64 {
        f64::from_bits((u64::from(bucket) + ONE_MICROSECOND_KEY) << MANTISSA_SHIFT) / 1e6
    }

    #[inline]
    pub fn record(&mut self, seconds: f64) {
        self.record_many(seconds, 1);
    }

    #[inline]
    pub fn record_many(&mut self, seconds: f64, count: u32) {
        self.add(Self::bucket_of(seconds), count);
    }

    #[inline]
    fn add(&mut self, bucket: u16, count: u32) {
        match self.0.binary_search_by_key(&bucket, |pair| pair.0) {
            Ok(index) => self.0[index].1 = self.0[index].1.saturating_add(count),
            Err(index) if count > 0 => self.0.insert(index, (bucket, count)),
            Err(_) => {}
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if self.0.is_empty() {
            return self.0.extend_from_slice(&other.0);
        }
        // One pass over both, unless searching for each of a few buckets is quicker.
        if 8 * other.0.len() <= self.0.len() {
            for &(bucket, count) in &other.0 {
                self.add(bucket, count);
            }
            return;
        }
        let mut merged = Vec::with_capacity(self.0.len() + other.0.len());
        let (mut left, mut right) = (0, 0);
        while let (Some(ours), Some(theirs)) = (self.0.get(left), other.0.get(right)) {
            // Arithmetic in place of branches, which could not be predicted.
            let (takes_ours, takes_theirs) = (ours.0 <= theirs.0, theirs.0 <= ours.0);
            let count =
                (ours.1 * u32::from(takes_ours)).saturating_add(theirs.1 * u32::from(takes_theirs));
            merged.push((ours.0.min(theirs.0), count));
            (left, right) = (left + usize::from(takes_ours), right + usize::from(takes_theirs));
        }
        merged.extend_from_slice(&self.0[left..]);
        merged.extend_from_slice(&other.0[right..]);
        self.0 = merged;
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.0.iter().map(|pair| u64::from(pair.1)).sum()
    }

    /// Each occupied bucket as `(start_s, end_s, count)`.
    #[inline]
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64, f64)> + '_ {
        self.0.iter().map(|&(bucket, count)| {
            (Self::start_s(bucket), Self::start_s(bucket + 1), f64::from(count))
        })
    }

    /// How many times are at most `limit_s`, taking them as spread evenly within a bucket.
    #[inline]
    pub fn count_within(&self, limit_s: f64) -> f64 {
        // Buckets well below the limit's count in full, and need no arithmetic.
        let near = Self::bucket_of(limit_s).saturating_sub(1);
        let (below, rest) = self.0.split_at(self.0.partition_point(|pair| pair.0 < near));
        let whole: u64 = below.iter().map(|pair| u64::from(pair.1)).sum();
        rest.iter().take(3).fold(whole as f64, |sum, &(bucket, count)| {
            let (start, end) = (Self::start_s(bucket), Self::start_s(bucket + 1));
            sum + f64::from(count) * ((limit_s - start) / (end - start)).clamp(0.0, 1.0)
        })
    }

    /// The nearest-rank quantile, `share` being from 0 to 1; `None` when nothing was recorded.
    #[inline]
    pub fn quantile_s(&self, share: f64) -> Option<f64> {
        let mut rank = crate::spec::nearest_rank(share, self.count() as f64);
        for &(bucket, count) in &self.0 {
            let count = f64::from(count);
            if rank <= count {
                let (start, end) = (Self::start_s(bucket), Self::start_s(bucket + 1));
                return Some(start + (end - start) * (rank - 0.5) / count);
            }
            rank -= count;
        }
        None
    }

    #[inline]
    pub fn mean_s(&self) -> Option<f64> {
        let total_s: f64 =
            self.buckets().map(|(start, end, count)| count * (start + end) / 2.0).sum();
        (!self.0.is_empty()).then(|| total_s / self.count() as f64)
    }
}

/// Times in seconds. For many, this is quicker than recording each.
impl FromIterator<f64> for Sketch {
    fn from_iter<T: IntoIterator<Item = f64>>(times_s: T) -> Self {
        let (mut counts, mut occupied) = ([0u32; Self::BUCKETS], [0u64; Self::BUCKETS / 64]);
        for seconds in times_s {
            let bucket = usize::from(Self::bucket_of(seconds));
            counts[bucket] = counts[bucket].saturating_add(1);
            occupied[bucket / 64] |= 1 << (bucket % 64);
        }
        let mut pairs =
            Vec::with_capacity(occupied.iter().map(|bits| bits.count_ones() as usize).sum());
        for (word, mut bits) in occupied.into_iter().enumerate() {
            while bits != 0 {
                let bucket = 64 * word + bits.trailing_zeros() as usize;
                pairs.push((bucket as u16, counts[bucket]));
                bits &= bits - 1;
            }
        }
        Self(pairs)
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
    fn collecting_is_recording_and_any_limit_counts_each_bucket_by_its_part() {
        let times_s = || (0..3_000).map(|step| 1e-7 * 1.009f64.powi(step));
        let (collected, mut recorded) = (times_s().collect::<Sketch>(), Sketch::default());
        times_s().for_each(|seconds| recorded.record(seconds));
        assert_eq!(collected, recorded);
        for limit_s in times_s().chain(recorded.buckets().map(|bucket| bucket.0)) {
            let parts = recorded.buckets().map(|(start, end, count)| {
                count * ((limit_s - start) / (end - start)).clamp(0.0, 1.0)
            });
            assert_eq!(recorded.count_within(limit_s), parts.sum::<f64>());
        }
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
