//! Each service's objective: from a file, from the flags, or today's latency.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use common::spec::{DEFAULT_REQUEST_WINDOW_S, Objective, ServiceSpec};
use formats::input::{Fault, InputFile, Layout, Table, Unit};

use crate::{SurveyArgs, histogram::Histogram};

const MAX_ROWS: usize = 100_000;
/// A service that fails too often for one of these gets the next.
const DEFAULT_TARGETS: [f64; 3] = [0.99, 0.95, 0.9];
/// Today's percentile itself would leave a service exactly at its budget, with no room for a worse day.
const TODAYS_HEADROOM: f64 = 1.1;
const LATENCY_COLUMNS: [(&str, Option<Unit>); 6] = [
    ("latency", None),
    ("slo", None),
    ("latency_ms", Some(Unit::Ms)),
    ("slo_ms", Some(Unit::Ms)),
    ("latency_s", Some(Unit::S)),
    ("slo_s", Some(Unit::S)),
];

/// What the user said of an objective.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wish {
    pub(crate) latency_s: Option<f64>,
    pub(crate) target: Option<f64>,
}

pub(crate) struct Wishes {
    of_all: Wish,
    /// By `NAMESPACE/NAME`.
    pub(crate) listed: BTreeMap<String, Wish>,
}

/// An objective on requests, with defaults for all else.
pub(crate) fn spec_of(objective: Objective, min_replicas: u32, max_replicas: u32) -> ServiceSpec {
    let spec = ServiceSpec::new(objective, min_replicas, max_replicas);
    ServiceSpec {
        request_window_s: Some(DEFAULT_REQUEST_WINDOW_S),
        timeout_s: spec.timeout_s.max(2.0 * objective.latency_s),
        ..spec
    }
}

impl Wish {
    fn checked(self) -> Result<Self, String> {
        let objective =
            Objective::on_requests(self.latency_s.unwrap_or(1.0), self.target.unwrap_or(0.99));
        spec_of(objective, 1, 1).validate().map(|()| self)
    }

    pub(crate) fn objective(self, seen: &Histogram) -> Objective {
        let is_within_reach = |target: &f64| seen.failed_share() <= (1.0 - target) / 2.0;
        let usual = match self.latency_s {
            Some(_) => None,
            None => DEFAULT_TARGETS.into_iter().find(is_within_reach),
        };
        let target = self.target.or(usual).unwrap_or(DEFAULT_TARGETS[0]);
        let todays_s = || {
            let share = (target / (1.0 - seen.failed_share())).min(f64::midpoint(target, 1.0));
            let exact_s = (TODAYS_HEADROOM * seen.curve().quantile_s(share)).clamp(1e-3, 600.0);
            let second_digit_s = 10f64.powf(exact_s.log10().floor() - 1.0);
            ((exact_s / second_digit_s).round() * second_digit_s * 1e6).round() / 1e6
        };
        Objective::on_requests(self.latency_s.unwrap_or_else(todays_s), target)
    }
}

impl Wishes {
    pub(crate) fn new(args: &SurveyArgs) -> anyhow::Result<Self> {
        let of_all = Wish {
            latency_s: args.slo.map(|slo| slo.0),
            target: args.target.map(|target| target.0),
        };
        let in_flags = |fault: String| fault.replace("slo.latency", "--slo").replace("slo.", "--");
        let of_all = of_all.checked().map_err(|fault| anyhow!(in_flags(fault)))?;
        let listed = args.objectives.as_deref().map(|source| {
            InputFile::open(source).and_then(read_table).with_context(|| source.to_owned())
        });
        Ok(Self { of_all, listed: listed.transpose()?.unwrap_or_default() })
    }

    pub(crate) fn of(&self, service: &str) -> Wish {
        let own = self.listed.get(service).copied().unwrap_or_default();
        Wish {
            latency_s: own.latency_s.or(self.of_all.latency_s),
            target: own.target.or(self.of_all.target),
        }
    }
}

fn read_table(input: InputFile) -> anyhow::Result<BTreeMap<String, Wish>> {
    let table = Table::new(input);
    let layout = &table.layout;
    let latency =
        LATENCY_COLUMNS.iter().find_map(|(name, unit)| Some((layout.column(&[name])?, *unit)));
    let (Some(service), Some((latency, unit))) = (layout.column(&["service", "name"]), latency)
    else {
        bail!(
            "it needs a header with service, latency and target, and rows such as shop/api,300ms,99%"
        );
    };
    let (namespace, target) =
        (layout.column(&["namespace"]), layout.column(&["target", "target_pct"]));
    let mut wishes = BTreeMap::new();
    let skipped = table.each_row(|layout, row| {
        let name = match namespace.filter(|_| !row[service].contains('/')) {
            Some(namespace) => format!("{}/{}", row[namespace], row[service]),
            None => row[service].clone(),
        };
        let name = name.to_lowercase().replace(char::is_whitespace, "");
        let cell = |column: usize| Some(row[column].as_str()).filter(|cell| !cell.is_empty());
        let stop = |cause: &str| Fault::Stop(format!("{name:?} {cause}"));
        let wish = Wish {
            latency_s: cell(latency)
                .map(|cell| layout.seconds(cell, unit))
                .transpose()
                .map_err(|_| stop("needs a latency with its unit, such as 300ms"))?,
            target: target
                .and_then(cell)
                .map(|cell| share(layout, cell))
                .transpose()
                .map_err(|_| stop("needs a target such as 99%"))?,
        };
        let wish = wish.checked().map_err(|fault| Fault::Stop(fault.replace("slo.", "")))?;
        if !name.contains('/') {
            Err(stop("needs its namespace, as NAMESPACE/NAME"))
        } else if wishes.insert(name.clone(), wish).is_some_and(|earlier| earlier != wish) {
            Err(stop("has another objective above"))
        } else if wishes.len() > MAX_ROWS {
            Err(Fault::Stop(format!("more than the limit of {MAX_ROWS} services")))
        } else {
            Ok(())
        }
    })?;
    // A row that is passed over would leave its service with an objective that nobody chose.
    ensure!(skipped.count == 0, "{skipped}");
    ensure!(wishes.values().any(|wish| *wish != Wish::default()), "it gives no objective");
    Ok(wishes)
}

/// `99%`, `99`, or `0.99` as a spreadsheet stores it.
fn share(layout: &Layout, cell: &str) -> Result<f64, Fault> {
    let digits = cell.trim_end_matches('%').trim();
    // No target is in the thousands, so either mark is a decimal one.
    let number = digits.replace(',', ".").parse().or_else(|_| layout.number(digits))?;
    Ok(if cell.ends_with('%') || number > 1.0 { number / 100.0 } else { number })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &'static str) -> anyhow::Result<Vec<(String, Objective)>> {
        let wishes = read_table(InputFile::new(Box::new(text.as_bytes()))?)?;
        let complete = |wish: Wish| wish.objective(&Histogram::default());
        Ok(wishes.into_iter().map(|(name, wish)| (name, complete(wish))).collect())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "service,latency,target\nshop/api,1500ms,99.9%\n",
            "Our objectives\n\nService;Latency;Target\r\nShop/API;1,5 s;99,9 %\r\n;;\r\n",
            "namespace\tname\tlatency (ms)\ttarget\nshop\tapi\t1500\t0.999\n",
        ] {
            let expected = ("shop/api".to_owned(), Objective::on_requests(1.5, 0.999));
            assert_eq!(read(text).unwrap(), [expected], "{text}");
        }
    }

    #[test]
    fn a_row_that_cannot_be_used_stops_the_survey() {
        for (text, cause) in [
            ("service,latency\nshop/api,300\n", "with its unit"),
            ("service,latency,target\nshop/api,,\n", "no objective"),
            ("service,latency\napi,300ms\n", "NAMESPACE/NAME"),
            ("service,latency\na/b,1s\na/b,2s\n", "another objective"),
            ("service,latency,target\na/b,1s,100%\n", "line 2: target"),
            ("service,latency,target\na/b,1s,99%\na/c,1s,99,5%\n", "more cells"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
