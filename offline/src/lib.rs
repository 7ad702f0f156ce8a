//! SimuScale's offline.
