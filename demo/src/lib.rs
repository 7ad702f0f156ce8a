//! The demo's service and load generator.

mod burn;
mod histogram;
pub mod load;
mod pi;
pub mod service;
mod tokens;
