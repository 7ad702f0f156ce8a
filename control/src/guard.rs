//! The guards between a policy's wish and the count that is applied.

mod health;
mod settle;
mod slowdown;

pub(crate) use health::Health;
pub(crate) use settle::Settle;
pub(crate) use slowdown::Slowdown;

/// Which measurements a policy may size by.
pub(crate) struct Advice {
    pub(crate) service_s: Option<f64>,
    /// False when the queue is one that more replicas would not clear.
    pub(crate) trusts_backlog: bool,
}
