//! The guards between a policy's wish and the count that is applied.

mod health;
mod settle;
mod slowdown;

pub(crate) use health::Health;
pub(crate) use settle::Settle;
pub(crate) use slowdown::Slowdown;
