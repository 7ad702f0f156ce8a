//! Prometheus metrics, and `/metrics` and `/healthz` for the roles that serve nothing else.

mod service;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use http_body_util::Full;
use hyper::{
    Response, StatusCode, body::Bytes, header::CONTENT_TYPE, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::Semaphore};

pub use service::{ServiceLabels, ServiceMetrics, service_labels};

use crate::bus::Bus;

pub const CONTENT_TYPE_METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// A registry with our prefix and the bus's counters.
pub fn registry(bus: &Bus) -> Registry {
    let mut registry = Registry::with_prefix("simuscale");
    bus.register_metrics(&mut registry);
    registry
}

pub fn render(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, registry);
    text
}

/// Serves in the background for the rest of the process. `/healthz` is 503 while `is_healthy` is false.
pub async fn serve(
    listen: SocketAddr,
    registry: Registry,
    is_healthy: impl Fn() -> bool + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let answer = Arc::new(move |path: &str| match path {
        "/metrics" => (StatusCode::OK, render(&registry)),
        "/healthz" if is_healthy() => (StatusCode::OK, "ok\n".to_owned()),
        "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, "not healthy\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "try /metrics or /healthz\n".to_owned()),
    });
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(permit) = connections.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let answer = answer.clone();
            let service = service_fn(move |request| {
                let (status, text) = answer(request.uri().path());
                let mut response = Response::new(Full::new(Bytes::from(text)));
                *response.status_mut() = status;
                response.headers_mut().insert(
                    CONTENT_TYPE,
                    hyper::header::HeaderValue::from_static(CONTENT_TYPE_METRICS),
                );
                async { Ok::<_, Infallible>(response) }
            });
            tokio::spawn(async move {
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service);
                let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
                drop(permit);
            });
        }
    });
    Ok(())
}
