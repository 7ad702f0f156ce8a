//! The demand policy, with thresholds from the coordinator.

pub(crate) use super::demand::Demand as Auto;
