//! SimuScale's testbed.
