//! Plans where an application runs: importers, solvers and exporters behind `simuscale plan`.

mod adjust;
mod command;
mod diagnosis;
mod export;
mod import;
mod interactive;
mod model;
mod nodes;
mod plan;
pub mod quantity;
mod report;
mod selector;
mod session;
mod solve;
pub mod yaml;

pub use command::{PlanArgs, run};
pub use import::kubernetes::template_pointer;
