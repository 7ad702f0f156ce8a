//! Readers of other programs' logs, exports and metrics, and the format of our own history.

pub mod access_line;
pub mod exposition;

#[cfg(feature = "files")]
pub mod history;
#[cfg(feature = "files")]
pub mod input;
#[cfg(feature = "files")]
pub mod timings;
#[cfg(feature = "files")]
pub mod traffic;
