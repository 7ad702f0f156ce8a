//! The coordinator: history, a twin and a tuner per service, the global scheduler, the API and the dashboard.

mod clusters;
mod history;
mod http;
mod metrics;
mod order;
mod role;
mod service;
mod tuning;
pub mod view;
mod what_if;
mod world;

pub use order::Order;
pub use role::run;
