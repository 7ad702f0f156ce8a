//! `GET /drain`, for a pod's preStop hook: it answers once the sidecar's clients have gone.
//!
//! A call changes nothing that outlasts it, and no request is refused because of one.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::proxy::Proxy;

const MAX_CALLS: usize = 16;

#[derive(Clone)]
pub(crate) struct Drain {
    pub(crate) proxy: Arc<Proxy>,
    /// After this long without a request, clients are taken to have moved on.
    pub(crate) quiet: Duration,
    pub(crate) limit: Duration,
}

impl Drain {
    /// Serves in the background for the rest of the process.
    pub(crate) async fn serve(self, listen: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        tokio::spawn(async move {
            let mut calls = JoinSet::new();
            loop {
                if calls.len() >= MAX_CALLS {
                    calls.join_next().await;
                }
                let Ok((stream, _)) = listener.accept().await else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let drain = self.clone();
                let service = service_fn(move |request| {
                    drain.clone().answer(request.uri().path() == "/drain")
                });
                let mut builder = http1::Builder::new();
                calls.spawn(
                    builder
                        .timer(TokioTimer::new())
                        .keep_alive(false)
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(())
    }

    async fn answer(self, is_drain: bool) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, text) = if !is_drain {
            (StatusCode::NOT_FOUND, "try /drain\n")
        } else if timeout(self.limit, self.proxy.wait_until_quiet(self.quiet)).await.is_ok() {
            (StatusCode::OK, "drained\n")
        } else {
            (StatusCode::GATEWAY_TIMEOUT, "requests are still coming\n")
        };
        let mut response = Response::new(text.into());
        *response.status_mut() = status;
        Ok(response)
    }
}
