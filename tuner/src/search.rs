//! What every search for thresholds offers.

use common::{
    message::{Step, Tuning},
    spec::ServiceSpec,
};
use twin::Twin;

use crate::{Memory, Round};

/// What a search is given in one round.
pub(crate) struct Evidence<'a> {
    /// The controller's seconds since the last round.
    pub(crate) steps: &'a [Step],
    pub(crate) twin: &'a Twin,
    /// Whether the service has changed so much that earlier simulations are of another one.
    pub(crate) was_refitted: bool,
    /// The thresholds that the autoscaler has acknowledged.
    pub(crate) in_force: &'a Tuning,
}

/// One policy's way to pick its thresholds.
pub(crate) trait Search: Send + Sync {
    /// `None` if it has nothing to say yet, or if the thresholds in force are another policy's.
    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round>;

    /// What should outlive a restart.
    fn memory(&self) -> Option<Memory> {
        None
    }

    fn restore(&mut self, _memory: Memory) {}
}

/// Makes a search from a service's settings and a seed, if the service's policy is the one that it tunes.
pub(crate) type Constructor = fn(&ServiceSpec, u64) -> Option<Box<dyn Search>>;
