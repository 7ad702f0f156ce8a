//! From a history to twins of the service, and from those to what other scaling would have done.
//!
//! 1. [`screening`] tries about a hundred kinds of replica on the mean latency, by the formulas of [`twin::fluid`].
//! 2. The engine runs the few that fit, and [`twin::slow_table`] keeps how often each is slow at each utilisation.
//! 3. [`fitted`] corrects each by the slow requests that were seen, and checks it on time that was held out.
//! 4. [`hpa`] and [`ladder`] replay the traffic against them.

pub(crate) mod cpu;
pub(crate) mod fitted;
pub(crate) mod hpa;
pub(crate) mod ladder;
mod replay;
mod screening;

pub(crate) use replay::{ReplayOutcome, TICK_S};
