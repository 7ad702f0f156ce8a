//! One GET on a connection of its own, for readiness checks and scrapes.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{
    Request, Uri,
    header::{CONNECTION, HOST},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{self, pki_types::ServerName},
};

const MAX_BODY_BYTES: usize = 32 << 20;

/// Trusts the machine's authorities, or those in the file that `SSL_CERT_FILE` names.
static TLS: LazyLock<Result<TlsConnector, rustls::Error>> = LazyLock::new(|| {
    let mut authorities = rustls::RootCertStore::empty();
    authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(ring);
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(authorities);
    Ok(Arc::new(config.with_no_client_auth()).into())
});

/// The body of a 2xx response.
pub(crate) async fn get(url: &str) -> anyhow::Result<Bytes> {
    let url: Uri = url.parse()?;
    let (name, is_tls) = (url.host().context("no host")?, url.scheme_str() == Some("https"));
    let host = format!("{name}:{}", url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
    let stream = TcpStream::connect(&host).await?;
    if !is_tls {
        return exchange(Box::new(stream), &url, host).await;
    }
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())?;
    let stream = TLS.clone()?.connect(name, stream).await;
    let stream = stream.context("TLS failed; for an authority of your own, set SSL_CERT_FILE")?;
    exchange(Box::new(stream), &url, host).await
}

/// Boxed, so that the agent holds one copy of the client.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn exchange(stream: Box<dyn Stream>, url: &Uri, host: String) -> anyhow::Result<Bytes> {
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
