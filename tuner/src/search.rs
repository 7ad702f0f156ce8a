//! What every search for thresholds offers.

use common::{
    message::{Judged, Step, Tuning},
    spec::ServiceSpec,
};
use twin::Twin;

use crate::{Memory, Round, TwinCheck};

/// What a search is given in one round.
pub(crate) struct Evidence<'a> {
    /// The controller's seconds since the last round.
    pub(crate) steps: &'a [Step],
    pub(crate) twin: &'a Twin,
    /// What [`Search::watch`] has just returned.
    pub(crate) check: Option<TwinCheck>,
    /// The thresholds that the autoscaler has acknowledged.
    pub(crate) in_force: &'a Tuning,
}

/// One policy's way to pick its thresholds.
pub(crate) trait Search: Send + Sync {
    /// Is given every second once. It gets no twin while there is none, or if no round follows.
    fn watch(&mut self, _steps: &[Step], _twin: Option<&Twin>) -> Option<TwinCheck> {
        None
    }

    /// Takes in seconds that were missed and are known only by their totals.
    fn charge(&mut self, _seconds: f64, _judged: Judged) {}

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
