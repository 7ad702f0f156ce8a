//! The parts of a report's page. All text is escaped.

use html_escape::encode_text;

pub use crate::chart::{Chart, ChartSeries, Mark};

pub const STYLE: &str = include_str!("page.css");

/// Each text in an element of its own.
pub fn tagged(tag: &str, texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| format!("<{tag}>{}</{tag}>", encode_text(text))).collect()
}

pub fn table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let body: String =
        rows.into_iter().map(|row| format!("<tr>{}</tr>\n", tagged("td", &row))).collect();
    format!("<table>\n<tr>{}</tr>\n{body}</table>", tagged("th", header))
}
