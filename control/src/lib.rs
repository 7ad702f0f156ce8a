//! The whole controller, with no I/O and no clock: inputs and `now_s` go in, decisions come out.
//!
//! It has three layers, each cloneable and serialisable:
//!
//! - [`Controller`] merges agents' reports, and obeys the operator and the platform.
//! - [`LearningPolicy`] learns capacity and forecasts load from one merged observation a second.
//! - [`GuardedPolicy`] is the policy under its guards. Tuners rehearse these on the twin.

mod controller;
pub mod fleet;
mod guard;
mod guarded_policy;
mod held_load;
mod intake;
pub mod leadership;
mod learn;
mod learning_policy;
mod ownership;
mod policy;
mod rule;
pub mod scheduler;
mod target;
mod window;

pub use controller::{Controller, Input, Rejection, TickOutcome};
pub use guard::can_replicas_help;
pub use guarded_policy::GuardedPolicy;
pub use held_load::HeldLoad;
pub use intake::{HistogramReading, Intake, MAX_SCRAPE_INTERVAL_S, WindowLedger};
pub use learn::ForecastMemory;
pub use learning_policy::LearningPolicy;
pub use policy::{demand::headroom_of, fuzzy::workload_sets, hpa::hpa_advice};
pub use rule::{Needs, Situation};
pub use target::Target;
pub use window::TrailingMax;

// The names of release 0.1.
pub use {
    GuardedPolicy as Scaler, LearningPolicy as Decider, TickOutcome as Outcome,
    WindowLedger as Ledger,
};
