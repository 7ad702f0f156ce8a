//! What every role shares: names, units, the latency sketch, messages and, behind the `runtime`
//! feature, configuration, the bus and process plumbing.

mod buckets;
pub mod message;
mod name;
pub mod route;
pub mod series;
pub mod service_time;
mod sketch;
pub mod spec;
pub mod units;

pub use buckets::Buckets;
pub use name::Name;
pub use sketch::Sketch;

#[cfg(feature = "runtime")]
pub mod bus;
#[cfg(feature = "runtime")]
pub mod config;
#[cfg(feature = "https")]
pub mod https;
#[cfg(feature = "runtime")]
pub mod metrics;
#[cfg(feature = "runtime")]
pub mod process;
#[cfg(feature = "runtime")]
pub mod state;
