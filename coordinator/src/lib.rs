//! SimuScale's coordinator.
