//! Reads one column of timings, or the latencies of a log.

use anyhow::{Context, bail, ensure};

use crate::{
    input::{Fault, InputFile, Layout, Table, Unit, field_name},
    traffic::{self, LogArgs},
};

const LEAST_TIMINGS: usize = 10;
const MAX_TIMINGS: usize = 10_000_000;
const MAX_TIME_S: f64 = 86_400.0;
/// A column of lengths of time has one of these words in its name.
const TIMING_WORDS: [&str; 7] =
    ["latency", "duration", "elapsed", "service", "ttr", "rtt", "response"];

#[derive(clap::Args)]
pub struct ColumnArgs {
    /// The column to read, by name or by number from 1 [default: the only one that holds timings]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The unit of the timings [default: the one in the column's name or in its values]
    #[arg(long, ignore_case = true)]
    unit: Option<Unit>,
}

pub struct Timings {
    /// In the file's order, the warm-up left out.
    pub times_s: Vec<f64>,
    pub warm_up: usize,
    pub skipped_lines: u64,
}

impl Timings {
    fn new(mut times_s: Vec<f64>, skipped_lines: u64) -> anyhow::Result<Self> {
        ensure!(
            times_s.len() >= LEAST_TIMINGS,
            "it has {} timings, and a fit needs at least {LEAST_TIMINGS}",
            times_s.len()
        );
        let warm_up = sim::fit::warm_up_count(&times_s);
        times_s.drain(..warm_up);
        ensure!(times_s.iter().any(|time_s| *time_s > 0.0), "all its timings are zero");
        Ok(Self { times_s, warm_up, skipped_lines })
    }
}

impl ColumnArgs {
    pub fn read(&self, source: &str) -> anyhow::Result<Timings> {
        self.read_with(source, &LogArgs::default())
    }

    /// As `read`, with the flags for a source that is a log.
    pub fn read_with(&self, source: &str, log: &LogArgs) -> anyhow::Result<Timings> {
        let read = || {
            let input = InputFile::open(source)?.with_json_as_lines()?;
            let has_log_flags = log.asks_for_requests() || log.service.is_some();
            // A column's number counts a table's cells, even in a log.
            let is_numbered =
                self.column.as_ref().is_some_and(|column| column.parse::<usize>().is_ok());
            if has_log_flags || !is_numbered && traffic::is_log(&input.head, log) {
                self.parse_log(input, source, log)
            } else {
                self.parse(input, source)
            }
        };
        read().with_context(|| format!("cannot read timings from {source}"))
    }

    /// For a file in the same unit whose only timings are wanted.
    pub fn without_column(&self) -> Self {
        Self { column: None, unit: self.unit }
    }

    fn parse_log(&self, input: InputFile, source: &str, log: &LogArgs) -> anyhow::Result<Timings> {
        let mut log = log.clone();
        log.latency_field = log.latency_field.or(self.column.clone());
        log.latency_unit = log.latency_unit.or(self.unit);
        let latencies = traffic::latencies(input, log)?;
        latencies.account.iter().for_each(|line| eprintln!("{source}: {line}"));
        Timings::new(latencies.times_s, latencies.skipped_lines)
    }

    fn parse(&self, input: InputFile, source: &str) -> anyhow::Result<Timings> {
        let table = Table::new(input);
        let column = self.find_column(&table.layout)?;
        let name = table.layout.names.get(column).cloned().unwrap_or_default();
        let stated = Unit::split_name(&name).1;
        ensure!(
            stated.zip(self.unit).is_none_or(|units| units.0 == units.1),
            "the column {name:?} states another unit than --unit"
        );
        let unit = stated.or(self.unit);

        let mut times_s = Vec::new();
        let skipped = table.each_row(|layout, row| {
            if unit.is_none() && layout.number(&row[column]).is_ok() {
                return Err(Fault::Stop(format!(
                    "{:?} has no unit: give --unit s, ms or us",
                    row[column]
                )));
            } else if row[..column].iter().any(|cell| cell.eq_ignore_ascii_case("total")) {
                return Err(Fault::Skip("is a total"));
            } else if times_s.len() >= MAX_TIMINGS {
                return Err(Fault::Stop("more than the limit of 10 million timings".to_owned()));
            }
            match layout.seconds(&row[column], unit)? {
                time_s if time_s > MAX_TIME_S => {
                    return Err(Fault::Skip("has a time longer than a day"));
                }
                time_s => times_s.push(time_s),
            }
            Ok(())
        })?;
        let shown = if name.is_empty() {
            format!("column {}", column + 1)
        } else {
            format!("the column `{name}`")
        };
        let in_unit = unit.map_or("the unit that each value states", Unit::name);
        eprintln!("{source}: Read a table of timings: {shown}, in {in_unit}.");
        skipped.message().inspect(|message| eprintln!("{source}: {message}"));
        Timings::new(times_s, skipped.count)
    }

    fn find_column(&self, layout: &Layout) -> anyhow::Result<usize> {
        let is_numeric = |column: &usize| {
            layout.sample_of(*column).any(|cell| {
                !matches!(layout.number(Unit::split_value(cell).0), Err(Fault::Skip(_)))
            })
        };
        let numeric: Vec<usize> = (0..layout.width()).filter(is_numeric).collect();
        ensure!(!numeric.is_empty(), "it has no column of numbers");
        let name = |column: &usize| {
            layout
                .names
                .get(*column)
                .filter(|name| !name.is_empty())
                .cloned()
                .unwrap_or((column + 1).to_string())
        };
        let choices = numeric.iter().map(name).collect::<Vec<_>>().join(", ");
        if let Some(wanted) = &self.column {
            let by_number =
                wanted.parse::<usize>().ok().filter(|number| (1..=layout.width()).contains(number));
            let found =
                layout.column(&[&field_name(wanted)]).or(by_number.map(|number| number - 1));
            return found.with_context(|| {
                format!("it has no column {wanted:?}: give --column with one of {choices}")
            });
        }
        let is_timing = |column: &&usize| {
            let name = name(column);
            name.split('_').any(|word| TIMING_WORDS.contains(&word)) && !name.ends_with("code")
                || name == "request_time"
        };
        match (&numeric[..], &numeric.iter().filter(is_timing).collect::<Vec<_>>()[..]) {
            ([only], _) | (_, &[only]) => Ok(*only),
            _ => bail!(
                "it is unclear which column holds the timings: give --column with one of {choices}"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(
        header: &str,
        row: &str,
        column: Option<&str>,
        unit: Option<Unit>,
    ) -> Result<f64, String> {
        let text = format!("{header}\n{}", format!("{row}\n").repeat(12));
        let input = InputFile::new(Box::new(std::io::Cursor::new(text))).unwrap();
        let timings = ColumnArgs { column: column.map(str::to_owned), unit }.parse(input, "");
        timings
            .inspect(|timings| assert_eq!(timings.times_s.len(), 12))
            .map(|timings| timings.times_s[0])
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_unit_comes_from_the_name_the_values_or_the_flag() {
        assert_eq!(read("Latency (ms)", "12,5", None, None), Ok(0.0125));
        assert_eq!(read("id;time_s;service_s", "1;7;0,25", None, None), Ok(0.25));
        assert_eq!(read("", "250 ms", None, None), Ok(0.25));
        assert_eq!(read("", "250", None, Some(Unit::Ms)), Ok(0.25));
        assert_eq!(read("a,b", "1,250", Some("B"), Some(Unit::Ms)), Ok(0.25));
    }

    #[test]
    fn a_log_gives_its_requests_latencies_and_no_totals() {
        let args = ColumnArgs { column: None, unit: None };
        for name in ["jmeter-transactions.csv", "istio-both-directions.log", "traefik-json.log"] {
            let path = format!("{}/samples/faults/{name}", env!("CARGO_MANIFEST_DIR"));
            let times_s = args.read(&path).unwrap().times_s;
            assert_eq!((times_s.len(), times_s.iter().sum::<f64>().round()), (30, 6.0), "{name}");
        }
    }

    #[test]
    fn nothing_unclear_is_guessed() {
        for (result, remedy) in [
            (read("ttr", "0.25", None, None), "--unit"),
            (read("a,b", "1,2", None, Some(Unit::S)), "--column with one of a, b"),
            (read("latency_ms", "3", None, Some(Unit::S)), "another unit"),
            (read("latency_ms", "1,250", None, None), "decimals or thousands"),
        ] {
            assert!(result.as_ref().is_err_and(|error| error.contains(remedy)), "{result:?}");
        }
    }
}
