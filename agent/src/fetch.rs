//! One GET on a connection of its own, for readiness checks and scrapes.

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{
    Request, Uri,
    header::{CONNECTION, HOST},
};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const MAX_BODY_BYTES: usize = 32 << 20;

/// The body of a 2xx response.
pub(crate) async fn get(url: &str) -> anyhow::Result<Bytes> {
    let url: Uri = url.parse()?;
    let host = format!("{}:{}", url.host().context("no host")?, url.port_u16().unwrap_or(80));
    let stream = TcpStream::connect(&host).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, host)
        .header(CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "status {}", response.status());
        let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
        Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
    };
    tokio::try_join!(exchange, async { Ok(connection.await?) }).map(|(body, ())| body)
}
