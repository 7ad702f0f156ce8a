//! SimuScale's control.
