//! A figure with its range.

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Estimate {
    pub(crate) fn exactly(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    /// The first of `values`, within the least and the greatest.
    pub(crate) fn spanning(values: impl IntoIterator<Item = f64>) -> Self {
        let joined = |all: Self, next: Self| Self {
            value: all.value,
            low: all.low.min(next.low),
            high: all.high.max(next.high),
        };
        values.into_iter().map(Self::exactly).reduce(joined).unwrap_or_default()
    }

    /// `factor` is at least 1.
    pub(crate) fn widened(self, factor: f64) -> Self {
        Self { value: self.value, low: self.low / factor, high: self.high * factor }
    }

    /// `change` is monotonic.
    pub(crate) fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self::spanning([self.value, self.low, self.high].map(change))
    }
}

impl std::iter::Sum for Estimate {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            value: sum.value + part.value,
            low: sum.low + part.low,
            high: sum.high + part.high,
        })
    }
}

/// The value that `share` of them lie below; 0 if there are none.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((share * last as f64).round() as usize, f64::total_cmp).1
}

/// 0 if there are none.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}
