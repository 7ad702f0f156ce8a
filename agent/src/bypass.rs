//! Tells a pod that is idle from one whose clients go round its sidecar.
//!
//! A sidecar shares its pod's network, so the kernel can say what else comes in. Probes and scrapes
//! do too, but only now and then.

use std::{
    collections::VecDeque,
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use nix::libc;
use socket2::{Domain, Socket, Type};

use crate::proxy::Proxy;

/// The pod is working if it was busy in a third of this many seconds.
const SECONDS_KEPT: usize = 15;
/// More than the probes of a pod's containers open in a second.
const BUSY_CONNECTIONS: u64 = 8;
const SECOND: Duration = Duration::from_secs(1);

// From linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const LOCAL_PORT_AT: usize = HEADER_BYTES + 4;
const ATTRIBUTES_AT: usize = HEADER_BYTES + 72;
const LAST_DATA_RECEIVED_MS_AT: usize = 52;
const MAX_DUMP_BYTES: usize = 32 << 10;

#[derive(Default)]
struct PodActivity {
    accepted: Option<u64>,
    was_busy: VecDeque<bool>,
}

impl PodActivity {
    /// Takes each second's readings, and says whether the pod is plainly working.
    fn is_working(&mut self, accepted: u64, has_received: bool) -> bool {
        let opened = self.accepted.replace(accepted).map_or(0, |it| accepted.saturating_sub(it));
        self.was_busy.push_front(has_received || opened >= BUSY_CONNECTIONS);
        self.was_busy.truncate(SECONDS_KEPT);
        3 * self.was_busy.iter().filter(|was_busy| **was_busy).count() >= SECONDS_KEPT
    }
}

/// Keeps `proxy` told whether the service on `port` works while no request passes through it.
pub(crate) async fn watch(proxy: Arc<Proxy>, port: u16) {
    let mut activity = PodActivity::default();
    loop {
        tokio::time::sleep(SECOND).await;
        let mut is_bypassed = false;
        // By then our own connections to the service have been silent for a second too.
        if proxy.has_been_idle_for(2 * SECOND) {
            let read = move || io::Result::Ok((accepted_connections()?, has_received(port)?));
            match tokio::task::spawn_blocking(read).await.unwrap_or_else(|it| Err(it.into())) {
                Ok((accepted, received)) => is_bypassed = activity.is_working(accepted, received),
                Err(error) => {
                    proxy.set_bypassed(false);
                    return tracing::warn!(%error, "cannot tell whether clients go round this sidecar");
                }
            }
        } else {
            activity = PodActivity::default();
        }
        if !proxy.set_bypassed(is_bypassed) && is_bypassed {
            tracing::warn!(
                "the pod is working and no request passes this sidecar, so its load is unknown; point the Service's targetPort at the sidecar, or scale from Prometheus"
            );
        }
    }
}

/// On any port of this network namespace, since it was made.
fn accepted_connections() -> io::Result<u64> {
    let table = std::fs::read_to_string("/proc/net/snmp")?;
    let mut rows = table.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_whitespace);
    let mut columns =
        rows.next().zip(rows.next()).into_iter().flat_map(|(names, it)| names.zip(it));
    let count = columns.find(|(name, _)| *name == "PassiveOpens");
    count.and_then(|(_, count)| count.parse().ok()).ok_or(io::Error::other("no PassiveOpens"))
}

/// Whether an open connection to `port` has brought data within the last second.
fn has_received(port: u16) -> io::Result<bool> {
    Ok(has_received_over(libc::AF_INET, port)? || has_received_over(libc::AF_INET6, port)?)
}

/// Asks as `ss --info` does, since /proc does not say when a connection was last used.
fn has_received_over(family: i32, port: u16) -> io::Result<bool> {
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
    socket.set_read_timeout(Some(SECOND))?;
    let mut request = [
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0],
        &ESTABLISHED.to_ne_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);
    socket.send(&request)?;
    let mut dump = vec![0; MAX_DUMP_BYTES];
    loop {
        let length = socket.read(&mut dump)?;
        for message in records(&dump[..length], |it| Some(u32::from_ne_bytes(at(it, 0)?) as usize))
        {
            match at(message, 4).map(u16::from_ne_bytes) {
                Some(SOCK_DIAG_BY_FAMILY) if is_in_use(message, port) => return Ok(true),
                Some(SOCK_DIAG_BY_FAMILY) => {}
                // The end of the list, which has an error's code if there was no list.
                _ if at(message, HEADER_BYTES) == Some([0; 4]) => return Ok(false),
                _ => return Err(io::Error::other("the kernel does not list connections")),
            }
        }
    }
}

fn is_in_use(message: &[u8], port: u16) -> bool {
    let attributes = message.get(ATTRIBUTES_AT..).unwrap_or_default();
    let silent_ms = records(attributes, |it| Some(u16::from_ne_bytes(at(it, 0)?).into()))
        .find(|attribute| at(attribute, 2) == Some(INET_DIAG_INFO.to_ne_bytes()))
        .and_then(|info| at(info, 4 + LAST_DATA_RECEIVED_MS_AT).map(u32::from_ne_bytes));
    at(message, LOCAL_PORT_AT) == Some(port.to_be_bytes()) && silent_ms.is_some_and(|ms| ms < 1_000)
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..offset + N)?.try_into().ok()
}

/// Netlink's messages and attributes each begin with their length, and are padded to four bytes.
fn records(mut rest: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = rest.get(..length(rest).filter(|length| *length > 0)?)?;
        rest = rest.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream},
    };

    use super::*;

    #[test]
    fn probes_and_scrapes_are_no_work_and_steady_requests_are() {
        let is_working = |opened: u64, data_every_s: u64| {
            let mut activity = PodActivity::default();
            (1..60).any(|second| activity.is_working(opened * second, second % data_every_s == 0))
        };
        assert!(!is_working(3, 5));
        assert!(is_working(3, 2), "on connections that stay open");
        assert!(is_working(20, 100), "on a connection each");
    }

    #[test]
    fn the_kernel_tells_a_connection_in_use_from_a_silent_one() {
        let accepted = accepted_connections().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        let _server = listener.accept().unwrap();
        assert!(accepted_connections().unwrap() > accepted);
        std::thread::sleep(SECOND * 6 / 5);
        assert!(!has_received(address.port()).unwrap());
        let is_seen = |_| client.write_all(b"GET").is_ok() && has_received(address.port()).unwrap();
        assert!((0..100).any(is_seen));
    }
}
