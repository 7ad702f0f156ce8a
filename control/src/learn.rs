//! What the controller works out for itself: what a replica can do, and what load is coming.

mod capacity;
mod cores;
mod cycle;
mod forecast;
mod queue_fit;
mod reach;
mod samples;
mod service_time;
mod slots;
mod steadying;
mod streams;
#[cfg(test)]
mod tests;
mod week;

pub(crate) use capacity::CapacityEstimator;
pub use forecast::ForecastMemory;
pub(crate) use forecast::Forecaster;
pub(crate) use steadying::Steadying;
