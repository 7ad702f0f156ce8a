//! The faults in `docs/safety.md`, in simulated time. Tests are named after their rows.

mod chaos;
mod decisions;
mod fleet;
mod histogram;
mod mix;
mod ownership;
mod world;
