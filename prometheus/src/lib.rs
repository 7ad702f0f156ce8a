//! Reading from Prometheus: a blocking client of its HTTP API, and the conventions by which proxies
//! and libraries name their latency histograms.

mod answer;
mod client;
mod convention;
mod coverage;
mod selector;

pub use answer::{Answer, Labels, Series};
pub use client::Client;
pub use common::config::PrometheusServer;
pub use convention::{Convention, NO_BUCKETS, Requests, Workload};
pub use coverage::{HistogramChoice, HistogramVolume, LEAST_COVERAGE, choose_histogram};
pub use selector::{Selector, is_name};
