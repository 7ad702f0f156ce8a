//! Fixtures for tests against real components. No binary links this crate.

pub mod nats;

pub use demo::{load, service};
