//! Whether anyone is connected to a replica, by the kernel's table of TCP sockets.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

const LISTEN: &str = "0A";
const TIME_WAIT: &str = "06";

/// True only if the port is seen to listen, and has no connection. It blocks.
pub(super) fn is_unconnected(port: u16) -> bool {
    let (suffix, mut is_listening) = (format!(":{port:04X}"), false);
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    for line in tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok)) {
        let mut fields = line.split_whitespace();
        if fields.nth(1).is_some_and(|local| local.ends_with(&suffix)) {
            match fields.nth(1) {
                Some(LISTEN) => is_listening = true,
                Some(TIME_WAIT) => {}
                _ => return false,
            }
        }
    }
    is_listening
}
