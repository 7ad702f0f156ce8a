//! The flags that settle what a file leaves in doubt.

use std::str::FromStr;

use common::units::Seconds;

use crate::input::Unit;

/// How to read requests from a log.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading a log")]
pub struct LogArgs {
    /// The service to read where the file holds several; in a coordinator's history, NAME or CLUSTER/NAME
    #[arg(long)]
    pub service: Option<String>,
    /// The key or column that names each request's service
    #[arg(long, value_name = "FIELD")]
    pub(crate) service_field: Option<String>,
    /// The server's own format string: nginx's log_format, Apache's LogFormat, or that of Tomcat, gunicorn, HAProxy or Envoy
    #[arg(long, value_name = "FORMAT")]
    pub(crate) log_format: Option<String>,
    /// The key, column or word number of the latency, with its unit if need be, such as took:ms
    #[arg(long, value_name = "FIELD[:UNIT]")]
    pub(crate) latency_field: Option<String>,
    /// The unit of the latency
    #[arg(long, value_name = "UNIT", ignore_case = true)]
    pub(crate) latency_unit: Option<Unit>,
    /// The key, column or word number of the timestamp
    #[arg(long, value_name = "FIELD")]
    pub(crate) time_field: Option<String>,
    /// Whether a timestamp marks its request's start or end
    #[arg(long, ignore_case = true)]
    pub(crate) times: Option<Times>,
    /// Leave out the probes of Kubernetes, load balancers and Prometheus, which are known by their user agents
    #[arg(long)]
    pub(crate) no_health_checks: bool,
    /// The patterns of the paths whose requests are to be marked.
    #[arg(skip)]
    pub ignore: Vec<String>,
}

/// How to read traffic from a log or from rates.
#[derive(Clone, Default, clap::Args)]
pub struct TrafficArgs {
    #[command(flatten)]
    pub log: LogArgs,
    /// What the numbers of a rate file are: per-second, per-minute, per-hour, per-5m, count (in each row) or counter
    #[arg(long, value_name = "KIND", help_heading = "Reading rates")]
    pub(crate) values: Option<Quantity>,
    /// Cut long stretches without data out of the run, or keep them [default: cut those that look like missing data]
    #[arg(long, ignore_case = true, help_heading = "Reading a log")]
    pub(crate) gaps: Option<Gaps>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Times {
    Start,
    End,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Gaps {
    Cut,
    Keep,
}

/// What a series' numbers measure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quantity {
    /// Requests in so many seconds.
    Per(f64),
    /// Requests until the next row.
    Count,
    /// Requests so far.
    Counter,
}

impl LogArgs {
    /// The field that `--latency-field` names, and the unit that either flag gives.
    pub(super) fn latency(&self) -> (Option<&str>, Option<Unit>) {
        let field = self.latency_field.as_deref();
        let with_unit = field.and_then(|text| {
            let (name, unit) = text.rsplit_once(':')?;
            Some((name, Unit::from_word(&unit.to_lowercase())?))
        });
        with_unit.map_or((field, self.latency_unit), |(name, unit)| (Some(name), Some(unit)))
    }

    /// Whether a request with these fields goes to an ignored path; `None` if that is not asked or not known.
    pub(super) fn ignores<'a>(
        &self,
        fields: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Option<bool> {
        let path = (!self.ignore.is_empty()).then(|| super::fields::path(fields))??;
        Some(common::route::first_match(&self.ignore, path).is_some())
    }

    pub(super) fn marks_end(&self) -> Option<bool> {
        self.times.map(|times| times == Times::End)
    }

    /// Whether a flag was given that only single requests can answer to.
    pub(crate) fn asks_for_requests(&self) -> bool {
        self.log_format.is_some()
            || self.latency_field.is_some()
            || self.latency_unit.is_some()
            || self.times.is_some()
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.to_lowercase().as_str() {
            "count" => Self::Count,
            "counter" => Self::Counter,
            "per-second" => Self::Per(1.0),
            "per-minute" => Self::Per(60.0),
            "per-hour" => Self::Per(3_600.0),
            other => {
                let period =
                    other.strip_prefix("per-").and_then(|text| text.parse::<Seconds>().ok());
                let period = period.filter(|period| period.0 > 0.0).ok_or(
                    "use per-second, per-minute, per-hour, a period such as per-5m, count or counter",
                )?;
                Self::Per(period.0)
            }
        })
    }
}

impl std::fmt::Display for Quantity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Per(1.0) => f.write_str("requests a second"),
            Self::Per(60.0) => f.write_str("requests a minute"),
            Self::Per(seconds) => write!(f, "requests in {}", Seconds(seconds)),
            Self::Count => f.write_str("the count of requests from each time to the next"),
            Self::Counter => f.write_str("a counter, whose rise is the traffic"),
        }
    }
}
