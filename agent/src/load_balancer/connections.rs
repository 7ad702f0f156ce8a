//! This host's open TCP connections, by which another program's requests to a replica are seen.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, ErrorKind},
    net::{IpAddr, SocketAddr},
};

/// In the kernel's table: established, and being opened from either end.
const OPEN_STATES: [&str; 3] = ["01", "02", "03"];

/// Those of `addresses` that are an end of an open connection.
pub(super) fn in_use(addresses: &BTreeSet<SocketAddr>) -> std::io::Result<BTreeSet<SocketAddr>> {
    let mut used = BTreeSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let file = match std::fs::File::open(table) {
            Err(error) if error.kind() == ErrorKind::NotFound && table.ends_with('6') => continue,
            file => file?,
        };
        for line in BufReader::new(file).lines() {
            if let [_, local, remote, state] =
                line?.split_whitespace().take(4).collect::<Vec<_>>()[..]
                && OPEN_STATES.contains(&state)
            {
                let ends = [local, remote].into_iter().filter_map(address_of);
                used.extend(ends.filter(|end| addresses.contains(end)));
            }
        }
    }
    Ok(used)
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
