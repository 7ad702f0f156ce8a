//! The queueing engine, the models of services and traffic that it runs, and their fitting.
//! It has no I/O and no clock, and every run is reproducible from its seed.

mod clumping;
pub mod fit;
pub mod fluid;
mod gateway;
mod measures;
mod meter;
mod model;
mod pattern;
mod plant;
pub mod pool;
mod sampler;
mod scorekeeper;
mod shape;
pub mod slow_table;
mod steady;
mod traffic;

pub use clumping::Clumping;
pub use gateway::Gateway;
pub use measures::{Measures, Tally};
pub use meter::Meter;
pub use model::{Throttling, Twin};
pub use pattern::Pattern;
pub use plant::Plant;
pub use sampler::{Rng, Sampler, seeded};
pub use scorekeeper::Scorekeeper;
pub use shape::Shape;
pub use steady::Steady;
pub use traffic::{Arrival, Traffic};
