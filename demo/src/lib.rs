//! The demo's service and load generator.

pub mod load;
mod pi;
pub mod service;
