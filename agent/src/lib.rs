//! The agent: times requests as a gateway or sidecar, runs its node's replicas, and reports on both.

mod bypass;
pub mod command;
mod connections;
mod drain;
mod fetch;
mod gauges;
mod load_balancer;
mod local_node;
mod node;
mod process_group;
mod proxy;
mod routes;
mod runner;
mod service;
mod telemetry;
mod usage;

use common::{bus::Bus, config::LiveConfig};
use tokio_util::sync::CancellationToken;

/// Checks what only an agent understands of a service's table.
pub fn check(service: &common::config::ServiceConfig) -> anyhow::Result<()> {
    telemetry::check_access_log(service)?;
    load_balancer::OwnLoadBalancer::check(service)
}

/// Runs a node's agent until `shutdown`, then finishes its requests and stops its processes.
pub async fn run(config: LiveConfig, bus: Bus, shutdown: CancellationToken) -> anyhow::Result<()> {
    node::Agent::start(config, bus, node::Scope::Node).await?.run(shutdown).await
}
