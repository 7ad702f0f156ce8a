//! A model's density drawn over that of the timings.

use std::path::Path;

use sim::fit::quantile;
use textplots::{Plot, Shape};

use crate::chart::{Chart, ChartSeries, Mark};

const BINS: usize = 40;

/// Points of `(ms, % of requests)`.
pub(super) struct Drawing {
    observed: Vec<(f64, f64)>,
    fitted: Vec<(f64, f64)>,
}

impl Drawing {
    /// Both samples are ascending. The slowest 1% would squeeze the rest, and is left out.
    pub(super) fn new(observed_s: &[f64], fitted_s: &[f64]) -> Self {
        let (from_s, to_s) =
            (0.95 * quantile(observed_s, 0.001), 1.05 * quantile(observed_s, 0.99) + 1e-6);
        let edge_s = |bin: f64| from_s + (to_s - from_s) * bin / BINS as f64;
        let histogram = |sample: &[f64]| {
            let below_pct = |bin: f64| {
                100.0 * sample.partition_point(|time_s| *time_s < edge_s(bin)) as f64
                    / sample.len() as f64
            };
            (0..BINS)
                .map(|bin| bin as f64)
                .map(|bin| (1e3 * edge_s(bin + 0.5), below_pct(bin + 1.0) - below_pct(bin)))
                .collect()
        };
        Self { observed: histogram(observed_s), fitted: histogram(fitted_s) }
    }

    pub(super) fn to_text(&self) -> String {
        let narrow = |points: &[(f64, f64)]| {
            points.iter().map(|point| (point.0 as f32, point.1 as f32)).collect::<Vec<_>>()
        };
        let (observed, fitted) = (narrow(&self.observed), narrow(&self.fitted));
        let (bars, line) = (Shape::Bars(&observed), Shape::Lines(&fitted));
        let mut chart = textplots::Chart::new(160, 56, observed[0].0, observed[BINS - 1].0);
        let chart = chart.lineplot(&bars).lineplot(&line);
        chart.figures();
        format!("Share of requests (%) by time (ms). Bars are the timings, the line is the fit.\n{chart}").trim_end().to_owned()
    }

    pub(super) fn write_svg(&self, path: &Path) -> anyhow::Result<()> {
        let half_bin_ms = (self.observed[1].0 - self.observed[0].0) / 2.0;
        let outline = self
            .observed
            .iter()
            .flat_map(|(ms, pct)| [(ms - half_bin_ms, *pct), (ms + half_bin_ms, *pct)]);
        let series = vec![
            ChartSeries::new("timings", Mark::Line, outline),
            ChartSeries::new("fit", Mark::Line, self.fitted.clone()),
        ];
        output::write_file(
            path,
            &Chart { x_label: "ms", y_label: "% of requests", y_ceiling: f64::MAX, series }
                .to_svg()?,
        )
    }
}
