//! SimuScale's planner.
