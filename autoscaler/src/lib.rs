//! SimuScale's autoscaler.
