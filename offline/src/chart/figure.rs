//! A chart within a page. Only its lines are SVG, so its text keeps its size on a phone, and its colours follow the theme.

use html_escape::encode_text;

use super::{Chart, ChartSeries, Mark, tick};

/// The classes `c0` and so on in `page.css`.
const COLOURS: usize = 7;
const MOST_STEPS: f64 = 6.0;

/// From zero to a round figure.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn reaching(highest: f64) -> Self {
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let unit = 10f64.powf((highest / MOST_STEPS).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * unit);
        let step =
            steps.into_iter().find(|step| highest / step <= MOST_STEPS).unwrap_or(10.0 * unit);
        Self { step, steps: (highest / step - 1e-9).ceil() as u32 }
    }

    fn percent(&self, value: f64) -> f64 {
        (100.0 * value / (self.step * f64::from(self.steps))).min(100.0)
    }

    /// `last_suffix` follows the highest label.
    fn labels(&self, last_suffix: &str) -> String {
        let label = |index: u32| {
            let suffix = if index == self.steps { last_suffix } else { "" };
            format!("<span>{}{suffix}</span>", tick(&(self.step * f64::from(index))))
        };
        (0..=self.steps).map(label).collect()
    }
}

impl ChartSeries {
    fn class(&self, position: usize) -> String {
        let colour = match self.colour.unwrap_or(position) {
            0 => 0,
            other => 1 + (other - 1) % (COLOURS - 1),
        };
        match self.mark {
            Mark::Line => format!("line c{colour}"),
            Mark::Dots => format!("dots c{colour}"),
            Mark::Highlight => format!("dots large c{colour}"),
            Mark::Limit => "limit".to_owned(),
        }
    }

    /// A stroke of no length shows as a dot, so a point between two gaps is still seen.
    fn path(&self, x: &Axis, y: &Axis) -> String {
        let (mut path, mut is_joined) = (String::new(), false);
        for &(at, height) in &self.points {
            if !height.is_nan() {
                let place = format!("{:.2} {:.2}", x.percent(at), 100.0 - y.percent(height));
                path += &if is_joined { format!("L{place}") } else { format!("M{place}h0") };
            }
            is_joined = !height.is_nan() && matches!(self.mark, Mark::Line | Mark::Limit);
        }
        path
    }
}

impl Chart<'_> {
    /// Both axes begin at zero. If points lie above the vertical one, its last label says so.
    pub fn to_html(&self) -> String {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let highest = points().map(|point| point.1).fold(0.0, f64::max);
        let x = Axis::reaching(points().map(|point| point.0).fold(0.0, f64::max));
        let y = Axis::reaching(highest.min(self.y_ceiling));
        let is_cut = highest > y.step * f64::from(y.steps) * (1.0 + 1e-9);

        let classes =
            || self.series.iter().enumerate().map(|(at, series)| (series.class(at), series));
        let legend: String = classes()
            .map(|(class, series)| {
                format!(r#"<span><i class="{class}"></i>{}</span>"#, encode_text(&series.name))
            })
            .collect();
        let grid: String = (0..=y.steps)
            .map(|index| format!("M0 {:.2}H100", y.percent(y.step * f64::from(index))))
            .collect();
        let paths: String = classes()
            .rev()
            .map(|(class, series)| {
                format!(r#"<path class="{class}" d="{}"/>"#, series.path(&x, &y))
            })
            .collect();
        format!(
            r#"<figure><figcaption><strong>{y_label}</strong>{legend}</figcaption><div class="y">{}</div>
<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img"><title>{y_label} by {x_label}</title><path class="grid" d="{grid}"/>{paths}</svg>
<div class="x">{}</div><p>{x_label}</p></figure>
"#,
            y.labels(if is_cut { "+" } else { "" }),
            x.labels(""),
            x_label = encode_text(self.x_label),
            y_label = encode_text(self.y_label),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_stay_gaps_a_cut_is_labelled_and_the_first_series_is_on_top() {
        let series = vec![
            ChartSeries::new(
                "<ours>",
                Mark::Line,
                [(0.0, 1.0), (1.0, 1.0), (2.0, f64::NAN), (4.0, 9.0)],
            ),
            ChartSeries::new("theirs", Mark::Line, [(0.0, 2.0)]),
        ];
        let html = Chart { x_label: "x", y_label: "y", y_ceiling: 4.0, series }.to_html();
        let ours = r#"<path class="line c0" d="M0.00 75.00h0L25.00 75.00M100.00 0.00h0"/></svg>"#;
        assert!(
            html.contains(ours) && html.contains("<span>4+</span>") && !html.contains("<ours>"),
            "{html}"
        );
    }
}
