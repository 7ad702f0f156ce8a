//! Charts, as SVG files here and as parts of a page in `figure`.

mod figure;

use plotters::{coord::Shift, prelude::*};

const SIZE: (u32, u32) = (960, 280);
const LEGEND_WIDTH: u32 = 190;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Colours that can be told apart with any kind of colour vision.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(110, 110, 110),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Line,
    Dots,
    /// Large dots, for the few points that matter most.
    Highlight,
    /// A reference line, such as an objective or a budget.
    Limit,
}

pub struct ChartSeries {
    pub name: String,
    pub mark: Mark,
    /// On a page, a point whose height is NaN breaks the line.
    pub points: Vec<(f64, f64)>,
    /// On a page: its colour's number, if not its position. Colour 0 is drawn on top.
    pub colour: Option<usize>,
}

pub struct Chart<'a> {
    pub x_label: &'a str,
    pub y_label: &'a str,
    /// Higher points are drawn at this height.
    pub y_ceiling: f64,
    pub series: Vec<ChartSeries>,
}

impl ChartSeries {
    pub fn new(
        name: impl Into<String>,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self { name: name.into(), mark, points: points.into_iter().collect(), colour: None }
    }
}

fn tick(value: &f64) -> String {
    format!("{}", (value * 1e4).round() / 1e4)
}

/// Several charts in one picture, from top to bottom.
pub(crate) fn stacked(charts: &[&Chart<'_>]) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let size = (SIZE.0, SIZE.1 * charts.len() as u32);
        let picture = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        charts
            .iter()
            .zip(picture.split_evenly((charts.len(), 1)))
            .try_for_each(|(chart, area)| chart.draw(&area))?;
        picture.present()?;
    }
    Ok(svg)
}

impl Chart<'_> {
    pub fn to_svg(&self) -> anyhow::Result<String> {
        stacked(&[self])
    }

    fn draw(&self, whole: &DrawingArea<SVGBackend<'_>, Shift>) -> anyhow::Result<()> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x_from = points().map(|point| point.0).reduce(f64::min).unwrap_or(0.0);
        let x_to = points().map(|point| point.0).fold(x_from + 1e-6, f64::max);
        let y_to = points().map(|point| point.1).fold(1e-6, f64::max).min(self.y_ceiling);

        whole.fill(&WHITE)?;
        let (plot, legend) = whole.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&plot)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(64)
            .build_cartesian_2d(x_from..x_to, 0.0..y_to * 1.05)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.x_label)
            .y_desc(self.y_label)
            .label_style(FONT)
            .y_labels(6)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick);
        mesh.light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.08)).draw()?;
        for (index, series) in self.series.iter().enumerate() {
            let colour =
                if series.mark == Mark::Limit { BLACK } else { COLOURS[index % COLOURS.len()] };
            let points = series.points.iter().map(|point| (point.0, point.1.min(y_to)));
            match series.mark {
                Mark::Line | Mark::Limit => chart.draw_series(LineSeries::new(points, colour))?,
                Mark::Dots => chart.draw_series(
                    points.map(|point| Circle::new(point, 3, colour.mix(0.7).filled())),
                )?,
                Mark::Highlight => chart.draw_series(
                    points.map(|point| TriangleMarker::new(point, 9, colour.filled())),
                )?,
            };
            let top = 16 + 20 * index as i32;
            legend.draw(&Rectangle::new([(0, top + 3), (14, top + 7)], colour.filled()))?;
            legend.draw(&Text::new(series.name.as_str(), (20, top), FONT))?;
        }
        Ok(())
    }
}
