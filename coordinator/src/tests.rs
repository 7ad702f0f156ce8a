//! The coordinator on the in-process bus, with the test in the autoscaler's place.

mod account;
mod acknowledgement;
mod backfill;
mod health;
mod log;
mod presence;
mod rig;
mod shares;
mod start;
mod tuning;
mod what_if;
