//! `simuscale demo`: every role, real replica processes and a load generator, in one command.

mod score;
mod ticker;

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use common::{
    bus::Bus,
    config::Config,
    process,
    spec::Policy,
    units::{Seconds, Share},
};
use score::ClientScore;
use sim::{Pattern, Traffic};
use ticker::Ticker;
use tokio_util::sync::CancellationToken;

use crate::roles::{self, Role};

const DEFAULT_DURATION_S: f64 = 120.0;
const WAVE_RPS: (f64, f64) = (10.0, 60.0);
/// The token server: its load, its batch, and its pace, at which a stream takes about 5 s in a full batch.
const TOKEN_WAVE_RPS: (f64, f64) = (1.0, 6.0);
const TOKEN_BATCH: u32 = 8;
const TOKEN_PACE: &str = "150ms:25ms:4%";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const READY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// How long to run [default: 2m, or all of --traffic]
    #[arg(long)]
    duration: Option<Seconds>,
    /// Anything that `backtest` reads, or a pattern such as on-and-off [default: one wave, 10 to 60 requests/s]
    #[arg(long, value_name = "FILE")]
    traffic: Option<String>,
    /// Use this NATS server instead of the in-process bus
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// Run a token server in the manner of an LLM, at 1 to 6 streams a second, and keep the first token within 1s
    #[arg(long, conflicts_with = "pi_digits")]
    tokens: bool,
    /// The latency to keep
    #[arg(long, default_value = "600ms", default_value_if("tokens", "true", "1s"))]
    slo: Seconds,
    /// The share of all requests that must succeed within it, such as 99%
    #[arg(long, conflicts_with = "budget")]
    target: Option<Share>,
    /// The time over which the target holds
    #[arg(long, requires = "target", default_value = "30d")]
    window: Seconds,
    /// Without a target: the share of seconds whose p95 may miss it
    #[arg(long, default_value = "5%")]
    budget: Share,
    /// What chooses the count: auto, fixed:12, latency:600ms, hpa:70%, kpa:70% or fuzzy
    #[arg(long, default_value = "auto")]
    policy: Policy,
    /// How long the built-in service holds its slot for each request
    #[arg(
        long,
        default_value = "lognormal:200ms:0.3",
        default_value_if("tokens", "true", "lognormal:4s:0.3")
    )]
    service_time: String,
    /// Compute this many digits of pi for each request instead
    #[arg(long)]
    pi_digits: Option<u32>,
    /// How long a replica takes to start
    #[arg(long, default_value = "1s")]
    cold_start: Seconds,
    /// Replicas at the start [default: enough for the first seconds]
    #[arg(long)]
    initial: Option<u32>,
    /// The most replicas
    #[arg(long, default_value_t = 90)]
    max: u32,
    /// Where the dashboard listens [default: 127.0.0.1:9090, or a free port]
    #[arg(long, value_name = "ADDR")]
    dashboard: Option<SocketAddr>,
    /// The same seed gives the same arrivals
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print the summary as JSON, and the rest to standard error
    #[arg(long)]
    json: bool,
}

fn free_address(preferred_port: u16) -> std::io::Result<SocketAddr> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    bind(preferred_port).or_else(|_| bind(0))?.local_addr()
}

impl DemoArgs {
    fn traffic(&self) -> anyhow::Result<(Traffic, f64)> {
        let asked_s = self.duration.map(|duration| duration.0);
        anyhow::ensure!(
            asked_s.is_none_or(|seconds| seconds >= 1.0),
            "--duration: give at least 1s"
        );
        let traffic = match self.traffic.as_deref().map_or(Ok(Pattern::Wave), str::parse) {
            Ok(pattern) => {
                let (low_rps, high_rps) = if self.tokens { TOKEN_WAVE_RPS } else { WAVE_RPS };
                pattern.traffic(low_rps, high_rps, asked_s.unwrap_or(DEFAULT_DURATION_S))
            }
            Err(_) => offline::read_traffic(self.traffic.as_deref().unwrap_or_default())?,
        };
        let duration_s = traffic.duration_s().min(asked_s.unwrap_or(f64::INFINITY));
        Ok((traffic, duration_s))
    }

    fn config(&self, state_dir: &Path, traffic: &Traffic) -> anyhow::Result<Config> {
        let service_time =
            common::service_time::ServiceTime::resolve(&self.service_time, Path::new("."))
                .context("--service-time")?;
        let first_rps =
            traffic.arrivals(self.seed).take_while(|arrival| arrival.time_s < 5.0).count() as f64
                / 5.0;
        let slots = if self.tokens { TOKEN_BATCH } else { 1 };
        let initial = self
            .initial
            .unwrap_or((1.5 * first_rps * service_time.mean_s()) as u32 / slots + 2)
            .min(self.max);
        // A cluster of its own keeps it apart from whatever else uses that NATS server.
        let cluster = if self.nats.is_some() {
            format!("demo-{}", std::process::id())
        } else {
            "demo".to_owned()
        };
        let allowance = match self.target {
            Some(target) => format!(r#"target = "{target}", window = "{}""#, self.window),
            None => format!(r#"budget = "{}""#, self.budget),
        };
        let text = format!(
            r#"
            cluster = "{cluster}"
            [[service]]
            name = "demo"
            listen = "{}"
            slo = {{ latency = "{}", {allowance} }}
            replicas = {{ min = 1, max = {}, initial = {initial} }}
            policy = "{}"
            process = {{ command = ["simuscale"] }}
            "#,
            free_address(0)?,
            self.slo,
            self.max,
            self.policy
        );
        let mut config = Config::from_toml(&text, &std::env::current_dir()?)?;
        config.state_dir = state_dir.to_owned();
        config.bus.url = self.nats.clone().map(Into::into);
        config.coordinator.listen =
            self.dashboard.map_or_else(|| free_address(config.coordinator.listen.port()), Ok)?;
        config.validate()?;

        let work =
            self.pi_digits.map_or(format!("--service-time={}", self.service_time), |digits| {
                format!("--pi-digits={digits}")
            });
        let program = std::env::current_exe()?.to_string_lossy().into_owned();
        for service in &mut config.services {
            service.process.iter_mut().for_each(|process| {
                process.command = vec![
                    program.clone(),
                    "demo-service".into(),
                    "--exit-with-parent".into(),
                    work.clone(),
                    format!("--start-delay={}", self.cold_start),
                    format!("--slots={slots}"),
                ];
                process.command.extend(self.tokens.then(|| format!("--stream={TOKEN_PACE}")));
            });
        }
        Ok(config)
    }
}

pub(crate) fn run(args: DemoArgs) -> anyhow::Result<()> {
    process::init_logging(tracing::Level::ERROR);
    let (traffic, duration_s) = args.traffic()?;
    let state_dir = tempfile::tempdir()?;
    let config = Arc::new(args.config(state_dir.path(), &traffic)?);
    let summary = tokio::runtime::Runtime::new()?.block_on(async {
        let bus = Bus::open(&config.bus, "simuscale-demo").await?;
        let ticker = Ticker::new(&bus, &config, args.json);
        let (_sender, live) = tokio::sync::watch::channel(config.clone());
        let (interrupted, finished) = (process::shutdown_on_signal()?, CancellationToken::new());
        let playing = async {
            let played = finished
                .run_until_cancelled(play(
                    &args,
                    &config,
                    &traffic,
                    duration_s,
                    ticker,
                    interrupted,
                ))
                .await;
            finished.cancel();
            played
        };
        let (ran, played) =
            tokio::join!(roles::run_together(live, bus, &Role::ALL, finished.clone()), playing);
        ran.and(played.context("a role ended early")?)
    })?;
    output::print_line_result(args.json, &summary, &format!("\n{summary}"))
}

async fn play(
    args: &DemoArgs,
    config: &Config,
    traffic: &Traffic,
    duration_s: f64,
    mut ticker: Ticker,
    interrupted: CancellationToken,
) -> anyhow::Result<score::DemoSummary> {
    let service = &config.services[0];
    let (gateway, spec) =
        service.listen.zip(service.spec()).context("the demo has a gateway and an objective")?;
    let dashboard = config.coordinator.listen;
    let elsewhere = if dashboard == Config::default().coordinator.listen {
        String::new()
    } else {
        format!(" --coordinator http://{dashboard}")
    };
    ticker.say(format_args!(
        "Objective: {}. Replicas are real processes behind http://{gateway}/.",
        spec.objective_text()
    ));
    ticker.say(format_args!("Dashboard: http://{dashboard}/"));
    ticker.say(format_args!("In another terminal: simuscale status{elsewhere}; also explain, savings and pause. Ctrl-C ends the demo.\n"));
    let ready =
        tokio::time::timeout(READY_TIMEOUT + args.cold_start.duration(), ticker.until_ready());
    interrupted
        .run_until_cancelled(ready)
        .await
        .transpose()
        .context("no replica became ready; with --nats, is the server reachable?")?;

    let score = Arc::new(ClientScore::new(spec));
    let (arrivals_s, counted) =
        (traffic.arrivals(args.seed).map(|arrival| arrival.time_s), score.clone());
    let on_done = move |outcome| counted.add(outcome);
    let load = demo::load::play(
        gateway,
        arrivals_s.take_while(|time_s| *time_s < duration_s),
        REQUEST_TIMEOUT,
        on_done,
        interrupted.clone(),
    );
    let whole_time =
        interrupted.run_until_cancelled(tokio::time::sleep(Seconds(duration_s).duration()));
    tokio::select! {
        _ = async { tokio::join!(load, whole_time) } => {}
        () = ticker.follow() => {}
    }
    Ok(score.summary(&ticker.totals))
}
