//! Readers of other programs' logs, exports and metrics.

pub mod exposition;

#[cfg(feature = "files")]
pub mod input;
#[cfg(feature = "files")]
pub mod timings;
#[cfg(feature = "files")]
pub mod traffic;
