//! Event simulation of services under the live controller, and the tuners that rest on it.
//! It has no I/O and no clock, and every run is reproducible from its seed.

pub mod fit;
mod measures;
mod meter;
mod pattern;
mod pilot;
mod plant;
pub mod pool;
mod run;
mod sampler;
pub mod scenario;
mod traffic;
pub mod tuner;

pub use measures::{Measures, Tally};
pub use meter::Meter;
pub use pattern::Pattern;
pub use plant::Plant;
pub use run::{Second, Setup, run};
pub use sampler::{Rng, Sampler, seeded};
pub use traffic::{Arrival, Traffic};
