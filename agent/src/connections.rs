//! This host's open TCP connections, by which another program's requests to a replica are seen.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, ErrorKind},
    net::{IpAddr, SocketAddr},
};

/// In the kernel's table: established, and being opened from either end.
const OPEN_STATES: [&str; 3] = ["01", "02", "03"];
const TIME_WAIT: &str = "06";
const LISTEN: &str = "0A";

/// Those of `addresses` that are an end of an open connection. It blocks.
pub(crate) fn in_use(addresses: &BTreeSet<SocketAddr>) -> std::io::Result<BTreeSet<SocketAddr>> {
    let mut used = BTreeSet::new();
    each_socket(|ends, state| {
        if OPEN_STATES.contains(&state) {
            used.extend(ends.into_iter().filter(|end| addresses.contains(end)));
        }
    })?;
    Ok(used)
}

/// True only if the port is seen to listen, and has no connection. It blocks.
pub(crate) fn is_unconnected(port: u16) -> bool {
    let (mut is_listening, mut is_connected) = (false, false);
    let read = each_socket(|[local, _], state| match state {
        _ if local.port() != port => {}
        LISTEN => is_listening = true,
        TIME_WAIT => {}
        _ => is_connected = true,
    });
    read.is_ok() && is_listening && !is_connected
}

/// Gives each socket's local and remote end, and its state.
fn each_socket(mut visit: impl FnMut([SocketAddr; 2], &str)) -> std::io::Result<()> {
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let file = match std::fs::File::open(table) {
            Err(error) if error.kind() == ErrorKind::NotFound && table.ends_with('6') => continue,
            file => file?,
        };
        for line in BufReader::new(file).lines() {
            if let [_, local, remote, state] =
                line?.split_whitespace().take(4).collect::<Vec<_>>()[..]
                && let Some((local, remote)) = address_of(local).zip(address_of(remote))
            {
                visit([local, remote], state);
            }
        }
    }
    Ok(())
}

/// The kernel prints an address as words of 32 bits in its own byte order.
fn address_of(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}
