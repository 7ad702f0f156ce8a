//! The commands that look at and steer a running system.

mod client;
mod doctor;
mod explain;
mod orders;
mod status;
mod text;
mod watch;
mod what_if;

use std::process::ExitCode;

use client::{Coordinator, ServiceSelector};
use common::units::{Seconds, Share};
use coordinator::view::Question;

#[derive(clap::Subcommand)]
pub(crate) enum OperateCommand {
    /// Show every cluster and service, and whether its objective is met
    Status(Coordinator),
    /// Say why a service has its count, and why its thresholds last changed
    Explain(ServiceSelector),
    /// Compare the last hour with a fixed count and a stock HPA, by simulation
    Savings(ServiceSelector),
    /// Simulate the last hour under another objective, budget or load
    WhatIf {
        #[command(flatten)]
        target: ServiceSelector,
        /// Another latency objective
        #[arg(long)]
        slo: Option<Seconds>,
        /// Another violation budget
        #[arg(long)]
        budget: Option<Share>,
        /// A factor, such as 2
        #[arg(long)]
        load: Option<f64>,
        /// Another maximum of replicas
        #[arg(long)]
        max: Option<u32>,
    },
    /// Print the messages on NATS as they pass
    Watch(watch::WatchArgs),
    /// Check bus, permissions, clocks, agents and targets, and name the remedies
    Doctor(doctor::DoctorArgs),
    #[command(flatten)]
    Order(orders::OrderCommand),
}

impl OperateCommand {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(coordinator) => status::run(&coordinator)?,
            Self::Explain(target) => explain::run(&target)?,
            Self::Savings(target) => what_if::run(&target, None)?,
            Self::WhatIf { target, slo, budget, load, max } => {
                let (latency_s, budget_pct) =
                    (slo.map(|slo| slo.0), budget.map(|budget| 100.0 * budget.0));
                what_if::run(
                    &target,
                    Some(Question { latency_s, budget_pct, load_factor: load, max_replicas: max }),
                )?;
            }
            Self::Watch(args) => watch::run(&args)?,
            Self::Doctor(args) => return doctor::run(&args),
            Self::Order(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
