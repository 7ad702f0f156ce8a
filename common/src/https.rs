//! The blocking HTTP client, with or without TLS.

use std::{sync::Arc, time::Duration};

use ureq::tls::{RootCerts, TlsConfig};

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
