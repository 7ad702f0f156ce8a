//! The autoscaler: it drives one controller per service from the bus, and applies what they decide.

mod actuator;
mod cluster;
mod election;
mod forecasts;
mod histograms;
mod lease;
mod platform;
mod platforms;
mod recording;
mod role;
mod schedule;
mod service;
mod status;
mod store;
mod unscaled;

#[cfg(feature = "kubernetes")]
pub use platforms::kubernetes::{
    resource::{API_VERSION, KIND, service_name},
    secret::create_secret,
};
pub use recording::{Replayed, replay};
pub use role::run;
