//! The agent's binary against real sockets, replica processes and a real NATS server.

mod gateway;
mod harness;
mod http;
mod lifecycle;
mod sidecar;
