//! Reading from Prometheus: a blocking client of its HTTP API, and the conventions by which proxies
//! and libraries name their latency histograms.

mod answer;
mod client;
mod convention;
mod selector;

pub use answer::{Answer, Labels, Series};
pub use client::Client;
pub use common::config::PrometheusServer;
pub use convention::{Convention, LEAST_COVERAGE, NO_BUCKETS, Requests, Workload};
pub use selector::{Selector, is_name};
