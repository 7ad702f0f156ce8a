//! The parts of a report's page. All text is escaped.

use html_escape::encode_text;

pub use crate::chart::{Chart, ChartSeries, Mark};

pub const STYLE: &str = include_str!("page.css");

/// Each text in an element of its own.
pub fn tagged(tag: &str, texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| format!("<{tag}>{}</{tag}>", encode_text(text))).collect()
}

pub fn table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    table_with_winner(header, rows, None)
}

/// `winner` is the position of a row that stands out.
pub(crate) fn table_with_winner(
    header: &[impl AsRef<str>],
    rows: impl IntoIterator<Item = Vec<String>>,
    winner: Option<usize>,
) -> String {
    let row = |(index, cells): (usize, Vec<String>)| {
        let class = if winner == Some(index) { r#" class="winner""# } else { "" };
        format!("<tr{class}>{}</tr>\n", tagged("td", &cells))
    };
    let body: String = rows.into_iter().enumerate().map(row).collect();
    format!("<table>\n<tr>{}</tr>\n{body}</table>", tagged("th", header))
}
