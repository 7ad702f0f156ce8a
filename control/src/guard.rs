//! The guards between a policy's wish and the count that is applied.

mod burn;
mod health;
mod settle;
mod slowdown;
#[cfg(test)]
mod tests;

pub(crate) use burn::Burn;
pub use burn::can_replicas_help;
pub(crate) use health::Health;
pub(crate) use settle::Settle;
pub(crate) use slowdown::Slowdown;
