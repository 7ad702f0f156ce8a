//! The commands that look at and steer a running system.

mod client;
mod doctor;
mod explain;
mod orders;
mod restart;
mod status;
mod text;
mod watch;
mod what_if;

use std::process::ExitCode;

use client::{Coordinator, ServiceSelector};

#[derive(clap::Subcommand)]
pub(crate) enum OperateCommand {
    /// Show every cluster and service, and whether its objective is met
    Status(Coordinator),
    /// Say why a service has its count, and why its thresholds last changed
    Explain(ServiceSelector),
    /// Compare the last hour with a fixed count and a stock HPA, by simulation
    Savings {
        #[command(flatten)]
        target: ServiceSelector,
        #[command(flatten)]
        price: what_if::PriceArgs,
    },
    /// Simulate the last hour under another objective, load, balancer or start-up time
    WhatIf {
        #[command(flatten)]
        target: ServiceSelector,
        #[command(flatten)]
        question: what_if::QuestionArgs,
        #[command(flatten)]
        price: what_if::PriceArgs,
    },
    /// Print the messages on NATS as they pass
    Watch(watch::WatchArgs),
    /// Check bus, permissions, clocks, agents and targets, and name the remedies
    Doctor(doctor::DoctorArgs),
    /// Replace every replica, one at a time, and stop if a new one fails
    Restart(restart::RestartArgs),
    #[command(flatten)]
    Order(orders::OrderCommand),
}

impl OperateCommand {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(coordinator) => status::run(&coordinator)?,
            Self::Explain(target) => explain::run(&target)?,
            Self::Savings { target, price } => what_if::run(&target, Default::default(), &price)?,
            Self::WhatIf { target, question, price } => {
                what_if::run(&target, question.into(), &price)?
            }
            Self::Watch(args) => watch::run(&args)?,
            Self::Doctor(args) => return doctor::run(&args),
            Self::Restart(args) => restart::run(&args)?,
            Self::Order(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
