//! The sizes that the proxy accepts, and its shares of the process's file descriptors.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Of one request or response. HTTP/1 also stops at hyper's buffer, which is a little larger.
pub(super) const MAX_HEAD_BYTES: u32 = 400 << 10;
pub(super) const MAX_HEADERS: usize = 1_000;
/// A connection's window has room for this many full streams, so stalled ones do not stop the rest.
pub(super) const STREAMS_PER_WINDOW: usize = 256;
pub(super) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
pub(super) const CONNECTION_WINDOW_BYTES: u32 = STREAMS_PER_WINDOW as u32 * STREAM_WINDOW_BYTES;

const WANTED_DESCRIPTORS: u64 = 65_536;
const USUAL_DESCRIPTORS: u64 = 1_024;
const MAX_RESERVED_DESCRIPTORS: u64 = 4_096;

/// How many connections all proxies together may have to clients, and as many again to replicas.
/// The other descriptors are left to replicas' processes, readiness checks, state files and the bus.
pub(super) static MAX_CONNECTIONS: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(USUAL_DESCRIPTORS, |(soft, _)| soft);
    let limit = limit.min(WANTED_DESCRIPTORS);
    ((limit - (limit / 4).min(MAX_RESERVED_DESCRIPTORS)) / 2).max(1) as usize
});

/// Call it before the first proxy listens.
pub(crate) fn raise_descriptor_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED_DESCRIPTORS)), hard)
    });
    if let Err(error) = raised {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
