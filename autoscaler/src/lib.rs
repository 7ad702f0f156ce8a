//! The autoscaler: it drives one controller per service from the bus, and applies what they decide.

mod election;
mod lease;
mod recording;
mod role;
mod schedule;
mod service;
mod store;

pub use recording::{Replayed, replay};
pub use role::run;
