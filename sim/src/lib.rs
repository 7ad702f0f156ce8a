//! Closed-loop runs and scenarios: the real controller and the real tuner against the queueing engine.
//! It has no I/O and no clock, and every run is reproducible from its seed.

pub mod compare;
mod ignored;
mod pilot;
mod run;
pub mod scenario;
mod scraper;

pub use ignored::Ignored;
pub use run::{Run, Second, Setup, ShortCut, Telemetry, run, run_with};
pub use tuner;
pub use twin::{
    Arrival, Measures, Meter, Pattern, Plant, Rng, Sampler, Scorekeeper, Shape, Tally, Traffic,
    fit, pool, seeded,
};
