//! The blocking HTTP client, with or without TLS.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

/// Trusts the public authorities. An error status is an answer like any other.
pub fn client(timeout: Duration) -> ureq::Agent {
    client_trusting(RootCerts::WebPki, timeout)
}

pub fn client_trusting(authorities: RootCerts, timeout: Duration) -> ureq::Agent {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring).root_certs(authorities);
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .timeout_global(Some(timeout))
        .build()
        .new_agent()
}

/// The certificates of a PEM file.
pub fn authorities(path: &Path) -> anyhow::Result<RootCerts> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let certificates = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(RootCerts::new_with_certs(&certificates))
}
