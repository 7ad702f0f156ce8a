//! What an operator asks of one service, in the form that controllers and simulations use.

mod fuzzy;
mod policy;
mod stated;

use serde::{Deserialize, Serialize, de::IntoDeserializer};

pub use fuzzy::FuzzySettings;
pub use policy::{HPA_DOWN_WINDOW_S, PaperMode, PaperSearch, PaperTuner, Policy};
pub use stated::StatedObjective;

use crate::units::{Seconds, Share};

pub const MAX_REPLICAS: u32 = 100_000;
pub const MAX_SLOTS: u32 = 100_000;
/// The window of an objective on requests that states none.
pub const DEFAULT_REQUEST_WINDOW_S: f64 = 30.0 * 86_400.0;

/// The position, from 1, of the nearest-rank quantile among `count` values.
pub fn nearest_rank(share: f64, count: f64) -> f64 {
    // 0.95 * 40 is a hair above 38 in binary.
    (share * count - 1e-9).ceil().max(1.0)
}

/// A latency objective: in all but `budget` of the one-second windows, `percentile` is within `latency`.
///
/// With [`ServiceSpec::request_window_s`] the budget is a share of requests instead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub latency_s: f64,
    pub percentile: f64,
    /// A fraction: 0.05 is 5%.
    pub budget: f64,
}

impl Objective {
    /// `target`, a fraction of all requests, succeeds within `latency_s`. Set [`ServiceSpec::request_window_s`] too.
    pub fn on_requests(latency_s: f64, target: f64) -> Self {
        // 1 − 0.999 is not 0.001 in binary.
        let rounded = |value: f64| (value * 1e10).round() / 1e10;
        Self { latency_s, percentile: rounded(100.0 * target), budget: rounded(1.0 - target) }
    }

    /// Whether a window is violated when `fast` of its `arrivals` succeeded in time.
    pub fn is_violated(&self, arrivals: f64, fast: f64) -> bool {
        arrivals > 0.0 && fast.round() < nearest_rank(self.percentile / 100.0, arrivals)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplicaRange {
    pub min: u32,
    pub max: u32,
    /// The count to begin with when nothing runs yet; `min` when left out.
    pub initial: Option<u32>,
}

impl Default for ReplicaRange {
    fn default() -> Self {
        Self { min: 1, max: 10, initial: None }
    }
}

/// The keys of an objective on seconds. Files are read as a [`StatedObjective`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slo {
    pub latency: Seconds,
    pub percentile: Option<f64>,
    pub budget: Option<Share>,
}

impl From<Slo> for Objective {
    fn from(slo: Slo) -> Self {
        Self {
            latency_s: slo.latency.0,
            percentile: slo.percentile.unwrap_or(95.0),
            budget: slo.budget.map_or(0.05, |budget| budget.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Active,
    /// Decide and record, but write nothing.
    Shadow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Balancer {
    #[default]
    LeastOutstanding,
    RoundRobin,
    Random,
    /// One queue for all replicas. Simulated only.
    SharedQueue,
}

impl std::str::FromStr for Balancer {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.to_lowercase().into_deserializer())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceSpec {
    pub objective: Objective,
    /// Set for an objective on requests: the time over which at most `objective.budget` of them may be slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_window_s: Option<f64>,
    /// Patterns of the paths that are load, but are not judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// A stream with a longer time between two chunks misses the objective.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk_gap_s: Option<f64>,
    /// Idle connections that one replica may hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<u32>,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub policy: Policy,
    pub mode: Mode,
    pub balancer: Balancer,
    /// Requests that one replica serves at once; learned when `None`.
    pub slots: Option<u32>,
    /// Mean service time to assume until one is measured.
    pub service_s: Option<f64>,
    /// Start-up time to assume until one is measured.
    pub startup_s: Option<f64>,
    /// The least time that a lower count must suffice before replicas are stopped.
    pub scale_in_hold_s: Option<f64>,
    /// The part of the objective that passes between client and agent, where no agent can time it.
    pub network_s: f64,
    pub timeout_s: f64,
    #[serde(default, skip_serializing_if = "FuzzySettings::is_default")]
    pub fuzzy: FuzzySettings,
}

impl ServiceSpec {
    pub fn new(objective: Objective, min_replicas: u32, max_replicas: u32) -> Self {
        Self {
            objective,
            request_window_s: None,
            ignore: Vec::new(),
            chunk_gap_s: None,
            max_connections: None,
            min_replicas,
            max_replicas,
            policy: Policy::Auto,
            mode: Mode::Active,
            balancer: Balancer::LeastOutstanding,
            slots: None,
            service_s: None,
            startup_s: None,
            scale_in_hold_s: None,
            network_s: 0.0,
            timeout_s: 30.0,
            fuzzy: FuzzySettings::default(),
        }
    }

    /// Whether the budget is a share of requests, and not of seconds.
    pub fn counts_requests(&self) -> bool {
        self.request_window_s.is_some()
    }

    /// The objective in words, whichever its form.
    pub fn objective_text(&self) -> String {
        let Objective { latency_s, percentile, .. } = self.objective;
        let text = match self.request_window_s {
            Some(window_s) => format!(
                "{percentile}% of requests within {} over {}",
                Seconds(latency_s),
                Seconds(window_s)
            ),
            None => self.objective.to_string(),
        };
        let gap = self.chunk_gap_s.map(|gap_s| format!("chunks at most {} apart", Seconds(gap_s)));
        let but = (!self.ignore.is_empty()).then(|| format!("ignoring {}", self.ignore.join(" ")));
        [text].into_iter().chain(gap).chain(but).collect::<Vec<_>>().join(", ")
    }

    /// The objective's latency as an agent sees it.
    pub fn measured_limit_s(&self) -> f64 {
        self.objective.latency_s - self.network_s
    }

    /// Names the first setting that is out of range, by its configuration key.
    pub fn validate(&self) -> Result<(), String> {
        self.fuzzy.validate()?;
        crate::route::check_patterns(&self.ignore)?;
        let Objective { latency_s, percentile, budget } = self.objective;
        let within_an_hour =
            |seconds: Option<f64>| seconds.is_none_or(|s| (0.0..=3_600.0).contains(&s));
        let rules = [
            ((1e-4..=600.0).contains(&latency_s), "slo.latency: give 0.1ms to 10m"),
            (
                !self.counts_requests() || (1.0..=99.9999).contains(&percentile),
                "slo.target: give 1% to 99.9999%, such as 99%",
            ),
            (
                self.request_window_s.is_none_or(|s| (600.0..=366.0 * 86_400.0).contains(&s)),
                "slo.window: give 10m to 366d, such as 30d",
            ),
            ((1.0..=100.0).contains(&percentile), "slo.percentile: give 1 to 100, such as 95"),
            ((0.0..1.0).contains(&budget), "slo.budget: give at least 0% and less than 100%"),
            (
                self.chunk_gap_s.is_none_or(|s| (1e-3..=30.0).contains(&s)),
                "slo.chunk_gap: give 1ms to 30s",
            ),
            (self.max_connections != Some(0), "max_connections: give at least 1"),
            ((1..=MAX_REPLICAS).contains(&self.max_replicas), "replicas.max: give 1 to 100000"),
            (self.min_replicas <= self.max_replicas, "replicas.min: give at most replicas.max"),
            (
                self.slots.is_none_or(|slots| (1..=MAX_SLOTS).contains(&slots)),
                "concurrency: give 1 to 100000",
            ),
            (
                within_an_hour(self.service_s) && self.service_s != Some(0.0),
                "service_time: give a mean of at most 1h",
            ),
            (within_an_hour(self.startup_s), "cold_start: give at most 1h"),
            (within_an_hour(self.scale_in_hold_s), "scale_in_hold: give at most 1h"),
            ((0.0..latency_s).contains(&self.network_s), "network: give less than slo.latency"),
            ((1e-3..=86_400.0).contains(&self.timeout_s), "timeout: give 1ms to 24h"),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(rule.1.to_owned()))
    }
}

impl std::fmt::Display for Objective {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "p{} within {} (budget {})",
            self.percentile,
            Seconds(self.latency_s),
            Share(self.budget)
        )
    }
}
