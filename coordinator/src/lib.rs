//! The coordinator: history, a twin and a tuner per service, the global scheduler, the API and the dashboard.
//!
//! Its modules form layers, and each uses only those listed before it:
//!
//! 1. `key`, `order`, `view`, `health` and `clusters`: plain data.
//! 2. `following`, `metrics` and `what_if`.
//! 3. `history`, `account`, `recall` and `tuning`. All but the account have threads of their own.
//! 4. `outlets`, and then `service`: what is known of one service, and what is on its way to it.
//! 5. `coordinator`: all services and clusters, and the state files.
//! 6. `http`, and then `role`, the main loop.

mod account;
mod clusters;
mod coordinator;
mod following;
mod health;
mod history;
mod http;
mod key;
mod metrics;
mod order;
mod outlets;
mod recall;
mod role;
mod service;
mod tuning;
pub mod view;
mod what_if;

pub use order::Order;
pub use role::run;

#[cfg(test)]
mod tests;
