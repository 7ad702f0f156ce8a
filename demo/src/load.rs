//! An open-loop load generator: requests leave on schedule, however slow the answers are.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Empty};
use hyper::{Request, body::Bytes, header::CONTENT_TYPE};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A request beyond this many fails at once, so that a stuck target cannot exhaust memory.
const MAX_IN_FLIGHT: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestOutcome {
    pub arrival_s: f64,
    /// From the scheduled time, so that a generator that falls behind hides no delay.
    /// Of a stream of events, to the first.
    pub latency_s: f64,
    /// A whole 2xx response came in time.
    pub ok: bool,
}

/// The earlier name of [`RequestOutcome`].
pub type Outcome = RequestOutcome;

/// Sends `GET /` at each of the ascending times, counted from now, and returns when the last has
/// ended. On `shutdown` it sends no more, and waits for those that are open.
pub async fn play(
    target: SocketAddr,
    arrivals_s: impl Iterator<Item = f64> + Send,
    timeout: Duration,
    on_done: impl Fn(RequestOutcome) + Send + Sync + 'static,
    shutdown: CancellationToken,
) {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut client = Client::builder(TokioExecutor::new());
    let client = client.pool_idle_timeout(Duration::from_secs(1)).build(connector);
    let (began, open, on_done) = (Instant::now(), TaskTracker::new(), Arc::new(on_done));
    for arrival_s in arrivals_s {
        let offset = Duration::try_from_secs_f64(arrival_s.max(0.0)).ok();
        let Some(due) = offset.and_then(|offset| began.checked_add(offset)) else { break };
        if shutdown.run_until_cancelled(sleep_until(due)).await.is_none() {
            break;
        }
        let (client, on_done, has_room) =
            (client.clone(), on_done.clone(), open.len() < MAX_IN_FLIGHT);
        open.spawn(async move {
            let mut first_event = None;
            let ok = has_room
                && matches!(
                    timeout_at(due + timeout, get(&client, target, &mut first_event)).await,
                    Ok(Ok(true))
                );
            let latency_s = (first_event.unwrap_or_else(Instant::now) - due).as_secs_f64();
            on_done(RequestOutcome { arrival_s, latency_s, ok });
        });
    }
    open.close();
    open.wait().await;
}

async fn get(
    client: &Client<HttpConnector, Empty<Bytes>>,
    target: SocketAddr,
    first_event: &mut Option<Instant>,
) -> anyhow::Result<bool> {
    let mut response =
        client.request(Request::get(format!("http://{target}/")).body(Empty::new())?).await?;
    let has_events =
        response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "text/event-stream");
    while response.frame().await.transpose()?.is_some() {
        if has_events {
            first_event.get_or_insert_with(Instant::now);
        }
    }
    Ok(response.status().is_success())
}
