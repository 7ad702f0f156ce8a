//! The flags that describe a simulated service.

use anyhow::ensure;
use common::{
    message::Pace,
    service_time::ServiceTime,
    spec::{Balancer, DEFAULT_REQUEST_WINDOW_S, MAX_SLOTS, Objective, ServiceSpec},
    units::{Seconds, Share},
};
use sim::{Setup, pool::ReplicaModel};

/// Configuration keys, by which a spec's faults are named, and the flags that stand for them.
const FLAGS: [(&str, &str); 11] = [
    ("slo.ignore", "--ignore"),
    ("slo.chunk_gap", "--chunk-gap"),
    ("slo.latency", "--slo"),
    ("slo.target", "--target"),
    ("slo.window", "--window"),
    ("slo.percentile", "--percentile"),
    ("slo.budget", "--budget"),
    ("replicas.max", "--max"),
    ("replicas.min", "--min"),
    ("network", "--network"),
    ("timeout", "--timeout"),
];

#[derive(clap::Args)]
pub(crate) struct ServiceArgs {
    /// The latency objective, such as 600ms
    #[arg(long)]
    slo: Seconds,
    /// The share of all requests that must succeed within it, such as 99%
    #[arg(long, conflicts_with_all = ["percentile", "budget"])]
    target: Option<Share>,
    /// The time over which the target holds [default: 30d]
    #[arg(long, requires = "target")]
    window: Option<Seconds>,
    /// Without a target: the percentile of each second's requests that must meet it
    #[arg(long, default_value = "95")]
    percentile: f64,
    /// The share of seconds that may miss it
    #[arg(long, default_value = "5%")]
    budget: Share,
    /// A path whose requests are load but are not judged, such as /healthz or '/export/*'; repeat it for more
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    pub(crate) ignore: Vec<String>,
    /// Answers are streams, judged on their first byte: its time, the gap between chunks, and what each further stream adds to the gap, such as 150ms:25ms:4%
    #[arg(long, value_name = "FIRST:GAP:SLOWDOWN")]
    stream: Option<Pace>,
    /// A stream with a longer gap between two chunks misses the objective
    #[arg(long, requires = "stream")]
    chunk_gap: Option<Seconds>,
    /// Requests that one replica serves at once
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SLOTS)))]
    concurrency: u32,
    /// Cores that a replica's busy slots share [default: they never slow each other]
    #[arg(long)]
    cores: Option<f64>,
    /// How many times longer a request takes to serve if it has waited, as under a CPU limit
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    queued_stretch: f64,
    /// Added to every request's latency
    #[arg(long, default_value = "20ms")]
    network: Seconds,
    /// From a replica's start until it is ready
    #[arg(long, default_value = "5s")]
    cold_start: Seconds,
    /// The fewest replicas
    #[arg(long, default_value = "1")]
    min: u32,
    /// The most replicas
    #[arg(long, default_value = "90")]
    max: u32,
    /// Replicas that are ready at the start [default: where each policy settles at the first load]
    #[arg(long)]
    pub(crate) initial: Option<u32>,
    /// least-outstanding, round-robin, random or shared-queue
    #[arg(long, default_value = "least-outstanding")]
    balancer: Balancer,
    /// A request that takes longer fails
    #[arg(long, default_value = "30s")]
    timeout: Seconds,
    /// The same seed gives the same result
    #[arg(long, default_value = "1")]
    pub(crate) seed: u64,
}

impl ServiceArgs {
    /// What a controller is told, which leaves out slots, service time and cold start.
    pub(crate) fn spec(&self) -> anyhow::Result<ServiceSpec> {
        ensure!(self.cold_start.0 <= 3_600.0, "--cold-start: give at most 1h");
        ensure!(
            self.cores.is_none_or(|cores| (0.01..=1e5).contains(&cores)),
            "--cores: give 0.01 to 100000"
        );
        ensure!((1.0..=10.0).contains(&self.queued_stretch), "--queued-stretch: give 1 to 10");
        let objective = self.target.map_or(
            Objective { latency_s: self.slo.0, percentile: self.percentile, budget: self.budget.0 },
            |target| Objective::on_requests(self.slo.0, target.0),
        );
        let window_s = self.window.map_or(DEFAULT_REQUEST_WINDOW_S, |window| window.0);
        let spec = ServiceSpec {
            request_window_s: self.target.map(|_| window_s),
            ignore: self.ignore.clone(),
            chunk_gap_s: self.chunk_gap.map(|gap| gap.0),
            balancer: self.balancer,
            network_s: self.network.0,
            timeout_s: self.timeout.0,
            ..ServiceSpec::new(objective, self.min, self.max)
        };
        let in_flags =
            |fault: String| FLAGS.iter().fold(fault, |text, (key, flag)| text.replace(key, flag));
        spec.validate().map_err(|fault| anyhow::Error::msg(in_flags(fault)))?;
        Ok(spec)
    }

    pub(crate) fn setup(&self, spec: ServiceSpec, service_time: ServiceTime) -> Setup {
        let replica = ReplicaModel {
            cores: self.cores,
            pace: self.stream,
            queued_stretch: self.queued_stretch,
            ..ReplicaModel::new(self.concurrency, self.cold_start.0)
        };
        Setup {
            spec,
            replica,
            service_time,
            initial: self.initial.unwrap_or(self.min),
            seed: self.seed,
            wants_latencies: false,
        }
    }

    pub(crate) fn describe(&self) -> String {
        let Self { slo, percentile, budget, concurrency, network, cold_start, min, max, .. } = self;
        let objective = match self.target {
            Some(target) => format!("{target} of requests within {slo}"),
            None => format!("p{percentile} within {slo} in all but {budget} of the seconds"),
        };
        let of_streams = match (self.stream, self.chunk_gap) {
            (None, _) => String::new(),
            (Some(_), None) => ", to the first byte".to_owned(),
            (Some(_), Some(gap)) => format!(", to the first byte, with chunks at most {gap} apart"),
        };
        format!(
            "Objective: {objective}{of_streams}.\n\
             Simulated with {min} to {max} replicas, concurrency {concurrency}, cold start {cold_start}, network {network}."
        )
    }
}
