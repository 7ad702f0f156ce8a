//! What the controller works out for itself: what a replica can do, and what load is coming.

mod capacity;
mod cycle;
mod forecast;
mod slots;

pub(crate) use capacity::CapacityEstimator;
pub(crate) use forecast::Forecaster;
