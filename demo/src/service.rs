//! The built-in service. By default it sleeps rather than computes, so that many replicas fit a small machine.

use std::{
    convert::Infallible,
    net::IpAddr,
    os::unix::process::parent_id,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use common::{
    message::Pace, metrics::CONTENT_TYPE_METRICS, process, service_time::ServiceTime,
    units::Seconds,
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Response, body::Bytes, header::CONTENT_TYPE, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use sim::Sampler;
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};

use crate::{burn::burn, histogram::LatencyHistogram, pi, tokens};

/// Timers round up to the next millisecond, which adds about this much to each sleep.
const TIMER_LAG: Duration = Duration::from_millis(1);

const WARM_UP_SLOWDOWN: f64 = 5.0;

#[derive(Clone, Debug, clap::Args)]
pub struct DemoServiceArgs {
    /// The address to listen on
    #[arg(long, env = "HOST", default_value = "127.0.0.1")]
    pub host: IpAddr,
    /// The port to listen on
    #[arg(long, env = "PORT")]
    pub port: u16,
    /// Requests served at once; the others wait their turn
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub slots: u32,
    /// lognormal:MEAN:CV, exponential:MEAN, constant:MEAN or a model file; after `cpu:`, it is
    /// spent computing and not asleep
    #[arg(long, default_value = "lognormal:200ms:0.3")]
    pub service_time: String,
    /// How long to wait before listening
    #[arg(long, default_value = "0s")]
    pub start_delay: Seconds,
    /// Be five times slower for this long after the start
    #[arg(long, default_value = "0s")]
    pub warm_up: Seconds,
    /// Compute this many digits of pi for each request, instead of sleeping
    #[arg(long, conflicts_with = "service_time", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub pi_digits: Option<u32>,
    /// Answer with a stream of tokens: the time to the first, the gap between two, and what each further stream adds to the gap, such as 150ms:25ms:4%
    #[arg(long, conflicts_with = "pi_digits", value_name = "FIRST:GAP:SLOWDOWN")]
    pub stream: Option<Pace>,
    /// End with the parent process, for a run that no later agent will clean up after
    #[arg(long)]
    pub exit_with_parent: bool,
}

/// The earlier name of [`DemoServiceArgs`].
pub type ServiceArgs = DemoServiceArgs;

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

struct Work {
    /// Requests take a slot in the order in which they came.
    slots: Arc<Semaphore>,
    slot_count: u32,
    stream: Option<Pace>,
    service_time: Sampler,
    pi_digits: Option<u32>,
    burns: bool,
    warm_at: Instant,
    latencies: LatencyHistogram,
}

impl Work {
    async fn route(self: Arc<Self>, path: String) -> anyhow::Result<Answer> {
        if path == "/metrics" {
            let page = Response::builder().header("content-type", CONTENT_TYPE_METRICS);
            return Ok(page.body(Full::from(self.latencies.page()).boxed_unsync())?);
        }
        let (arrived, is_health_check) = (Instant::now(), path == "/healthz");
        let response = self.clone().answer(is_health_check).await?;
        if !is_health_check {
            self.latencies.record(arrived.elapsed());
        }
        Ok(response)
    }

    async fn answer(self: Arc<Self>, is_health_check: bool) -> anyhow::Result<Answer> {
        let text = |text: String| Ok(Response::new(Full::from(text).boxed_unsync()));
        if is_health_check {
            return text("ok\n".into());
        }
        if let Some(pace) = self.stream {
            let tokens = tokens::stream(self.slots.clone(), self.slot_count, pace, self.draw_s());
            let response = Response::builder().header(CONTENT_TYPE, "text/event-stream");
            return Ok(response.body(StreamBody::new(tokens).boxed_unsync())?);
        }
        let _slot = self.slots.acquire().await?;
        if let Some(count) = self.pi_digits {
            let digits = tokio::task::spawn_blocking(move || pi::digits(count as usize)).await?;
            return text(format!("{digits}\n"));
        }
        let drawn = Duration::try_from_secs_f64(self.draw_s())?;
        if self.burns {
            tokio::task::spawn_blocking(move || burn(drawn)).await??;
        } else {
            sleep(drawn.saturating_sub(TIMER_LAG)).await;
        }
        text("ok\n".into())
    }

    fn draw_s(&self) -> f64 {
        let slowdown = if Instant::now() < self.warm_at { WARM_UP_SLOWDOWN } else { 1.0 };
        slowdown * self.service_time.draw(&mut rand::rng()).max(0.0)
    }
}

/// Serves until the process is ended. `/healthz` and `/metrics` take no slot.
pub async fn run(args: DemoServiceArgs) -> anyhow::Result<()> {
    // The kernel does not end a container's first process on a signal that it has no handler for.
    let shutdown = process::shutdown_on_signal()?;
    let parent = parent_id();
    let orphaned = async {
        while parent_id() == parent {
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        result = serve(&args) => result,
        () = shutdown.cancelled() => Ok(()),
        () = orphaned, if args.exit_with_parent => Ok(()),
    }
}

async fn serve(args: &DemoServiceArgs) -> anyhow::Result<()> {
    let cpu_time = args.service_time.strip_prefix("cpu:");
    let service_time = cpu_time.unwrap_or(&args.service_time);
    let work = Arc::new(Work {
        slots: Arc::new(Semaphore::new(args.slots as usize)),
        slot_count: args.slots,
        stream: args.stream,
        service_time: Sampler::new(&ServiceTime::resolve(service_time, Path::new(""))?),
        pi_digits: args.pi_digits,
        burns: cpu_time.is_some(),
        warm_at: Instant::now() + args.start_delay.duration() + args.warm_up.duration(),
        latencies: LatencyHistogram::new(),
    });
    sleep(args.start_delay.duration()).await;
    let listener = TcpListener::bind((args.host, args.port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}:{}", args.host, args.port))?;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let work = work.clone();
        let service =
            service_fn(move |request| work.clone().route(request.uri().path().to_owned()));
        if stream.set_nodelay(true).is_ok() {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }
}
