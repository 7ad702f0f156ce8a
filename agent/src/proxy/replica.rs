//! The side of the proxy that faces replicas.

mod http1;
mod http2;
mod socket;

pub(super) use http1::{Http1, Http1Failure};
pub(super) use http2::{Http2Pool, Http2Stream, StreamPlace};
pub(super) use socket::ReplicaSocket;
