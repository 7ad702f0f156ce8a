//! The demo's service and load generator, and fixtures for tests against real components.

pub mod load;
pub mod nats;
mod pi;
pub mod service;
