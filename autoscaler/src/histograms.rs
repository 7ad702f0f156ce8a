//! Services that name Prometheus as their source: each is polled by a task of its own.

mod series;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use common::config::{PrometheusServer, PrometheusSource};
use control::HistogramReading;
use prometheus::{Client, Convention};
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use series::ServiceSeries;

/// Over all services, so that the load on the server is bounded.
const MAX_QUERIES_AT_ONCE: usize = 4;
const POLLS_PER_SCRAPE: f64 = 4.0;
const LEAST_PAUSE_S: f64 = 1.0;
/// After this long, or an error, a service's histogram and its scrape interval are looked up again.
const FIND_AGAIN_AFTER: Duration = Duration::from_secs(600);
const FIRST_RETRY_S: f64 = 2.0;
const MAX_RETRY_S: f64 = 30.0;

/// The server of `[prometheus]`.
pub(crate) struct HistogramServer {
    client: Client,
    conventions: Vec<Convention>,
    places: Semaphore,
}

/// One service's polling, which ends when this is dropped.
pub(crate) struct HistogramPoller {
    pub(crate) source: PrometheusSource,
    /// `None` until the first answer.
    latest: watch::Receiver<Option<Result<HistogramReading, String>>>,
    _task: AbortOnDropHandle<()>,
}

impl HistogramServer {
    pub(crate) fn open(settings: &PrometheusServer) -> anyhow::Result<Arc<Self>> {
        // The next poll is the retry, and an answer that comes late is of no use.
        let mut settings = settings.clone();
        settings.retries = 0;
        Ok(Arc::new(Self {
            client: Client::new(&settings).context("[prometheus]")?,
            conventions: Convention::table(settings.conventions_file.as_deref())?,
            places: Semaphore::new(MAX_QUERIES_AT_ONCE),
        }))
    }

    async fn read(
        self: &Arc<Self>,
        source: &PrometheusSource,
        found: Option<ServiceSeries>,
    ) -> anyhow::Result<(ServiceSeries, HistogramReading)> {
        let _place = self.places.acquire().await?;
        let (server, source) = (self.clone(), source.clone());
        let read = move || {
            let find = || ServiceSeries::find(&server.client, &server.conventions, &source);
            let series = found.map_or_else(find, Ok)?;
            series.read(&server.client).map(|reading| (series, reading))
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl HistogramPoller {
    pub(crate) fn spawn(server: Option<Arc<HistogramServer>>, source: PrometheusSource) -> Self {
        let (sender, latest) = watch::channel(None);
        let task = tokio::spawn(poll(server, source.clone(), sender));
        Self { source, latest, _task: AbortOnDropHandle::new(task) }
    }

    /// A reading that has not been taken yet.
    pub(crate) fn take_reading(&mut self) -> Option<HistogramReading> {
        self.latest.has_changed().is_ok_and(|is_new| is_new).then_some(())?;
        self.latest.borrow_and_update().clone()?.ok()
    }

    /// Why the last poll gave nothing, with the remedy.
    pub(crate) fn problem(&self) -> Option<String> {
        self.latest.borrow().as_ref()?.as_ref().err().cloned()
    }
}

async fn poll(
    server: Option<Arc<HistogramServer>>,
    source: PrometheusSource,
    latest: watch::Sender<Option<Result<HistogramReading, String>>>,
) {
    let Some(server) = server else {
        let remedy = "no Prometheus is configured: set prometheus.url for the autoscaler";
        latest.send_replace(Some(Err(remedy.to_owned())));
        return;
    };
    let (mut found, mut found_at, mut retry_s) = (None, Instant::now(), FIRST_RETRY_S);
    loop {
        let known = found.take().filter(|_| found_at.elapsed() < FIND_AGAIN_AFTER);
        if known.is_none() {
            found_at = Instant::now();
        }
        let pause_s = match server.read(&source, known).await {
            Ok((series, reading)) => {
                let pause_s = reading.interval_s / POLLS_PER_SCRAPE;
                latest.send_replace(Some(Ok(reading)));
                (found, retry_s) = (Some(series), FIRST_RETRY_S);
                pause_s.max(LEAST_PAUSE_S)
            }
            Err(error) => {
                latest.send_replace(Some(Err(format!("Prometheus: {error:#}"))));
                let next_s = (1.5 * retry_s).min(MAX_RETRY_S);
                std::mem::replace(&mut retry_s, next_s)
            }
        };
        tokio::time::sleep(Duration::from_secs_f64(pause_s)).await;
    }
}
