//! A port for a new replica.

use std::net::{IpAddr, SocketAddr, TcpListener};

use anyhow::Context;
use common::config::PortRange;

/// `is_taken` knows the ports that starting replicas have yet to bind.
pub(super) fn free_address(
    host: IpAddr,
    range: Option<&PortRange>,
    is_taken: impl Fn(u16) -> bool,
) -> anyhow::Result<SocketAddr> {
    let Some(PortRange(range)) = range else {
        loop {
            let address = TcpListener::bind((host, 0))?.local_addr()?;
            if !is_taken(address.port()) {
                return Ok(address);
            }
        }
    };
    // From a random port, so that one that was just given up, and may still be routed to, is rarely next.
    let first = fastrand::u16(range.clone());
    let mut ports = (first..=*range.end()).chain(*range.start()..first);
    let port = ports.find(|port| !is_taken(*port) && TcpListener::bind((host, *port)).is_ok());
    port.map(|port| SocketAddr::new(host, port)).with_context(|| {
        format!(
            "no port from {} to {} is free on {host}; widen `ports`",
            range.start(),
            range.end()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_bound_or_promised_is_not_given() {
        let bound = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = bound.local_addr().unwrap();
        let range = PortRange(address.port() - 1..=address.port());
        let pick = |host| free_address(host, Some(&range), |port| port != address.port());
        assert!(pick(address.ip()).unwrap_err().to_string().contains("widen `ports`"));
        assert_eq!(pick([127, 0, 0, 2].into()).unwrap().port(), address.port());
    }
}
