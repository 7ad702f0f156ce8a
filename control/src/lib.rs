//! The whole controller, with no I/O and no clock: inputs and `now_s` go in, decisions come out.
//!
//! It has three layers, each cloneable and serialisable:
//!
//! - [`Controller`] merges agents' reports, and obeys the operator and the platform.
//! - [`Decider`] learns capacity and forecasts load from one merged observation a second.
//! - [`Scaler`] is the policy under its guards. The tuner runs many of these side by side.

mod controller;
mod decider;
pub mod fleet;
mod guard;
mod intake;
pub mod leadership;
mod learn;
mod ownership;
mod policy;
mod scaler;
pub mod scheduler;
mod target;
mod window;

pub use controller::{Controller, Input, Outcome, Rejection};
pub use decider::Decider;
pub use intake::Ledger;
pub use policy::workload_sets;
pub use scaler::{Scaler, Situation};
pub use target::Target;
