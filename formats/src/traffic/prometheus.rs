//! The answer to a Prometheus range query, from the HTTP API or from `promtool -o json`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{Recording, rates::Rates};
use crate::input::{Fault, Input};

const MAX_ANSWER_MIB: u64 = 64;

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

pub(super) fn is_answer(head: &str) -> bool {
    let start: String = head.chars().filter(|c| !c.is_whitespace()).take(12).collect();
    start.starts_with("[{\"metric\"")
        || start.starts_with('{')
            && (head.contains("\"resultType\"") || head.contains("\"errorType\""))
}

/// Series are added up, and a raw counter becomes its rate.
pub(super) fn read(input: Input) -> anyhow::Result<Recording> {
    let text = input.into_text(MAX_ANSWER_MIB)?;
    let all: Vec<Series> = if text.trim_start().starts_with('[') {
        serde_json::from_str(&text)?
    } else {
        let answer: Answer =
            serde_json::from_str(&text).context("it is not the answer to a range query")?;
        answer
            .data
            .with_context(|| {
                format!("Prometheus answered with an error: {:?}", answer.error.unwrap_or_default())
            })?
            .result
    };
    ensure!(
        all.iter().any(|series| !series.values.is_empty()),
        "it has no samples over time: save the answer of /api/v1/query_range"
    );

    let (mut rates, mut unusable) = (Rates::default(), 0);
    for series in &all {
        let mut points: Vec<(f64, f64)> = series
            .values
            .iter()
            .map(|(time_s, value)| (*time_s, value.parse().unwrap_or(f64::NAN)))
            .collect();
        if series
            .metric
            .get("__name__")
            .is_some_and(|name| name.ends_with("_total") || name.ends_with("_count"))
        {
            points = points
                .windows(2)
                .map(|pair| (pair[0].0, increase(pair[0].1, pair[1].1) / (pair[1].0 - pair[0].0)))
                .collect();
        }
        for (time_s, rps) in points {
            match rates.add(time_s, rps, true) {
                Err(Fault::Stop(cause)) => bail!(cause),
                result => unusable += u64::from(result.is_err()),
            }
        }
    }
    let mut recording = Recording::new(rates.finish(false)?);
    recording.skipped_lines = unusable;
    recording.notes.extend((all.len() > 1).then(|| format!("Added up {} series.", all.len())));
    recording
        .notes
        .extend((unusable > 0).then(|| format!("Skipped {unusable} samples that are not a rate.")));
    Ok(recording)
}

/// A counter that has fallen has been restarted.
fn increase(before: f64, after: f64) -> f64 {
    if after < before { after } else { after - before }
}
