//! SimuScale's common.
