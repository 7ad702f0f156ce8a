//! The answer to a Prometheus range query, from the HTTP API or from `promtool -o json`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{
    reading::Account,
    series::{SeriesName, SeriesSet},
};
use crate::input::{Fault, InputFile};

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
    let first_lines: String = head.chars().take(200).collect();
    first_lines.contains("\"resultType\"")
        || start.starts_with("[{\"metric\"")
        || start.starts_with('{')
            && (head.contains("\"resultType\"") || head.contains("\"errorType\""))
}

pub(super) fn read(input: InputFile, set: &mut SeriesSet) -> anyhow::Result<Account> {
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

    set.is_sampled = true;
    for Series { metric: mut labels, values } in all {
        let title = labels.remove("__name__").unwrap_or_default();
        let name = SeriesName { is_metric: !title.is_empty(), title, labels };
        let index = set.series(name, None);
        for (time_s, value) in values {
            match index
                .clone()
                .and_then(|index| set.add(index, time_s, value.parse().unwrap_or(f64::NAN), None))
            {
                Err(Fault::Stop(cause)) => bail!(cause),
                result => set.unusable += u64::from(result.is_err()),
            }
        }
    }
    ensure!(!set.is_empty(), "none of its samples is a rate");
    Ok(Account { format: "the answer to a Prometheus query.".to_owned(), ..Account::default() })
}
