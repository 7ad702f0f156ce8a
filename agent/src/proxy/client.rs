//! The side of the proxy that faces clients.

mod http1;
mod http2;
mod listener;
mod socket;

pub(crate) use listener::Listener;
