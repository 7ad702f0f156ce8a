//! SimuScale's sim.
