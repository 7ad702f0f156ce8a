//! Reads `cases.csv`: a row for each setting, whose traffic is in `CASE.csv` beside it.

use std::path::Path;

use anyhow::{Context, ensure};
use common::spec::MAX_SLOTS;

use super::{
    CASES_FILE,
    setting::{PeerFigures, Setting, SuiteCase},
};
use crate::{
    input::{InputFile, Layout, Table},
    traffic::Recording,
};

const MAX_CASES: usize = 10_000;

pub(super) fn read(dir: &Path, seed: u64) -> anyhow::Result<Vec<SuiteCase>> {
    let path = dir.join(CASES_FILE);
    let read = || {
        let mut rows = Vec::new();
        let skipped =
            Table::new(InputFile::open(&path.to_string_lossy())?).each_row(|layout, row| {
                if rows.len() <= MAX_CASES {
                    rows.push(parse(&Cells { layout, row }));
                }
                Ok(())
            })?;
        // A suite with a row left out would give other figures.
        skipped.message().map_or(Ok(()), |message| Err(anyhow::Error::msg(message)))?;
        ensure!((1..=MAX_CASES).contains(&rows.len()), "give 1 to {MAX_CASES} cases");
        let numbered = rows
            .into_iter()
            .zip(1..)
            .map(|(row, number)| row.with_context(|| format!("in case {number}")));
        numbered.collect::<anyhow::Result<Vec<_>>>()
    };
    let rows = read().with_context(|| format!("cannot read {}", path.display()))?;
    let with_traffic = |(setting, peers): (Setting, Option<PeerFigures>)| {
        let trace = dir.join(format!("{}.csv", setting.case));
        ensure!(
            trace.exists(),
            "the case {} needs its traffic in {}",
            setting.case,
            trace.display()
        );
        let traffic = Recording::read(&trace.to_string_lossy(), None, seed)?.traffic;
        Ok(SuiteCase { setting, traffic, peers })
    };
    rows.into_iter().map(with_traffic).collect()
}

struct Cells<'a> {
    layout: &'a Layout,
    row: &'a [String],
}

impl Cells<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        Some(self.row.get(self.layout.column(&[name])?)?.trim()).filter(|cell| !cell.is_empty())
    }

    fn optional(&self, name: &str, most: f64) -> anyhow::Result<Option<f64>> {
        let number = |cell| {
            let in_range =
                self.layout.number(cell).ok().filter(|value| (0.0..=most).contains(value));
            in_range.with_context(|| format!("{name} is {cell:?}: give a number from 0 to {most}"))
        };
        self.text(name).map(number).transpose()
    }

    fn number(&self, name: &str, most: f64) -> anyhow::Result<f64> {
        self.optional(name, most)?.with_context(|| format!("{name} is missing"))
    }
}

fn parse(cells: &Cells<'_>) -> anyhow::Result<(Setting, Option<PeerFigures>)> {
    let setting = Setting {
        case: cells.text("case").context("case is missing")?.to_owned(),
        service_ms: cells.number("service_ms", 3.6e6)?,
        cv: cells.number("cv", 100.0)?,
        concurrency: cells.number("concurrency", f64::from(MAX_SLOTS))? as u32,
        cores: cells.optional("cores", 1e5)?,
        balancer: cells
            .text("balancer")
            .context("balancer is missing")?
            .parse()
            .map_err(anyhow::Error::msg)?,
        cold_start_s: cells.number("cold_start_s", 3_600.0)?,
        slo_ms: cells.number("slo_ms", 6e5)?,
        percentile: cells.number("percentile", 100.0)?,
        budget_pct: cells.optional("budget_pct", 100.0)?,
        max: cells.number("max", 1e5)? as u32,
        initial: cells.number("initial", 1e5)? as u32,
    };
    ensure!(
        setting.service_ms > 0.0
            && setting.concurrency > 0
            && setting.cores.is_none_or(|cores| cores >= 0.01),
        "service_ms, concurrency and cores must be above 0"
    );
    setting.setup(0).spec.validate().map_err(anyhow::Error::msg)?;
    let mut bests = Vec::new();
    for name in ["best_fixed", "best_hpa", "best_kpa"] {
        bests.extend(cells.optional(name, 1e5)?.filter(|replicas| *replicas > 0.0));
    }
    let peers = PeerFigures {
        best_replicas: bests.into_iter().reduce(f64::min),
        hpa50_starts: cells.optional("hpa50_starts", 1e9)?,
    };
    Ok((setting, peers.best_replicas.map(|_| peers)))
}
