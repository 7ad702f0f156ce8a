//! The cluster that this autoscaler serves.

use common::{Name, bus::Bus, process::Boot};
use control::fleet::Fleet;

pub(crate) struct LocalCluster {
    pub(crate) name: Name,
    pub(crate) bus: Bus,
    pub(crate) boot: Boot,
    /// Agents report their nodes on every platform, so this is kept even if they run no replica.
    pub(crate) fleet: Fleet,
}
