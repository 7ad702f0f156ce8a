//! Fixtures for tests against real components. No binary that ships links this crate.

pub mod nats;
mod side_by_side;

pub use demo::{load, service};
