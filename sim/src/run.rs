//! One service under the live controller and the live tuner, from the first request to the last.

mod course;
mod exact;
mod short_cut;

use common::{
    message::Step,
    service_time::ServiceTime,
    spec::{Policy, ServiceSpec},
    units::Seconds,
};
use control::MAX_SCRAPE_INTERVAL_S;
use tuner::Round;
use twin::{Measures, Traffic, pool::ReplicaModel};

use crate::Ignored;
pub use short_cut::ShortCut;

/// The controller is told only `spec`. The rest is the truth that it has to find out.
#[derive(Clone, Debug)]
pub struct Setup {
    pub spec: ServiceSpec,
    pub replica: ReplicaModel,
    pub service_time: ServiceTime,
    /// Replicas that are ready at the start.
    pub initial: u32,
    pub seed: u64,
    /// Fill each observation's latency sketch, even if the policy does not read it.
    pub wants_latencies: bool,
}

/// What the controller sees of the requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Telemetry {
    /// A gateway's reports, each second.
    #[default]
    Agent,
    /// A latency histogram and the CPU, scraped at this interval.
    Prometheus { interval_s: u32 },
}

impl Telemetry {
    /// What `policy` sees in a comparison where `auto` sees this. The peers have their own metrics.
    pub fn for_policy(self, policy: Policy) -> Self {
        if policy == Policy::Auto { self } else { Self::Agent }
    }
}

impl std::str::FromStr for Telemetry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let interval_s = match text.split_once(':').unwrap_or((&text, "30s")) {
            ("agent", _) => return Ok(Self::Agent),
            ("prometheus", interval) => {
                interval.parse::<Seconds>().map_err(|error| error.to_string())?.0
            }
            _ => {
                return Err(
                    "give agent, or prometheus and its scrape interval, as in prometheus:30s"
                        .into(),
                );
            }
        };
        if interval_s.fract() != 0.0 || !(1.0..=MAX_SCRAPE_INTERVAL_S).contains(&interval_s) {
            return Err(format!(
                "give a scrape interval of whole seconds, from 1 to {MAX_SCRAPE_INTERVAL_S}"
            ));
        }
        Ok(Self::Prometheus { interval_s: interval_s as u32 })
    }
}

/// One simulated second.
pub struct Second<'a> {
    pub start_s: f64,
    /// Starting and ready replicas from `start_s` on.
    pub replicas: u32,
    /// What the controller saw and decided at the second's end.
    pub step: &'a Step,
    pub round: Option<&'a Round>,
}

/// Every policy meets the same arrivals and the same service times for one seed.
pub fn run(setup: &Setup, traffic: &Traffic, mut on_second: impl FnMut(&Second<'_>)) -> Measures {
    run_with(setup, Telemetry::Agent, traffic, None, &mut on_second)
}

/// As [`run`], with the [`Run`]'s fields of the same names.
pub fn run_with(
    setup: &Setup,
    telemetry: Telemetry,
    traffic: &Traffic,
    ignored: Option<&Ignored>,
    on_second: &mut dyn FnMut(&Second<'_>),
) -> Measures {
    Run { telemetry, ignored, ..Run::new(setup, traffic) }.measure(Some(on_second))
}

/// A run with all its options.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub setup: &'a Setup,
    pub traffic: &'a Traffic,
    pub telemetry: Telemetry,
    /// If the spec ignores paths and this does not say which requests go there, they are taken to be
    /// those that would be too slow even without a queue.
    pub ignored: Option<&'a Ignored>,
    /// With it, most seconds are replayed from a sample of simulated ones, if [`Self::allows_short_cut`].
    pub short_cut: Option<&'a ShortCut>,
    /// The run ends once it is sure to spend more budgets than this. Its measures are then of the part that ran.
    pub gives_up_beyond: Option<f64>,
    /// Is given simulated seconds, which add up to the traffic's length.
    pub on_progress: &'a dyn Fn(u64),
}

type OnSecond<'a> = Option<&'a mut dyn FnMut(&Second<'_>)>;

impl<'a> Run<'a> {
    pub fn new(setup: &'a Setup, traffic: &'a Traffic) -> Self {
        Self {
            setup,
            traffic,
            telemetry: Telemetry::Agent,
            ignored: None,
            short_cut: None,
            gives_up_beyond: None,
            on_progress: &|_| {},
        }
    }

    /// It is not generic, so that it is compiled here, with this crate's optimisation.
    pub fn measure(&self, on_second: Option<&mut dyn FnMut(&Second<'_>)>) -> Measures {
        match self.short_cut.filter(|_| self.allows_short_cut()) {
            Some(short_cut) => short_cut::measure(self, short_cut, on_second),
            None => exact::measure(self, on_second),
        }
    }

    /// Whether one second is like another with as many arrivals. That is not so if requests have their own
    /// moments or paths, if they are streams, or if a histogram gathers them over many seconds.
    pub fn allows_short_cut(&self) -> bool {
        !matches!(self.traffic, Traffic::Requests { .. })
            && self.setup.spec.ignore.is_empty()
            && self.setup.replica.pace.is_none()
            && self.telemetry == Telemetry::Agent
    }

    /// Whether the short cut's sample would be large enough to tell a kept objective from a missed one.
    pub fn is_short_cut_precise(&self) -> bool {
        short_cut::is_precise(self)
    }

    /// Where the range leaves one count, a controller's steps matter only to one who watches them.
    fn needs_controller(&self, on_second: &OnSecond<'_>) -> bool {
        let spec = &self.setup.spec;
        let is_constant =
            matches!(spec.policy, Policy::Fixed(_)) && spec.min_replicas == spec.max_replicas;
        !is_constant || on_second.is_some()
    }
}
