//! Tuners: they watch a service's decisions, try other thresholds on its twin, and pick.
//!
//! The coordinator and the backtest drive them alike: [`Tuner::observe`] each second, and
//! [`Tuner::round`] every [`ROUND_S`].

mod auto;
mod calibration;
mod fuzzy;
mod paper;
mod rehearsal;
mod round;
mod search;

use common::{
    message::{Judged, Step, Tuning},
    spec::ServiceSpec,
};

pub use auto::Memory;
pub use round::{Candidate, Cause, Round, TwinCheck};
pub use twin::Twin;

use calibration::Calibration;
use search::{Constructor, Evidence, Search};

const SEARCHES: &[Constructor] = &[auto::search, paper::search, fuzzy::search];

pub const ROUND_S: u64 = 10;
/// If rounds fall behind, this many seconds are learned from at once, without the twin.
const MAX_WAITING_STEPS: usize = 60;

pub struct Tuner {
    waiting: Vec<Step>,
    calibration: Calibration,
    /// `None` for a policy without thresholds. Its twin is still fitted, for what-if questions.
    search: Option<Box<dyn Search>>,
}

impl Tuner {
    pub fn new(spec: &ServiceSpec, seed: u64) -> Self {
        let search = SEARCHES.iter().find_map(|make| make(spec, seed));
        Self { waiting: Default::default(), calibration: Calibration::default(), search }
    }

    /// Whether the policy has thresholds that this tuner picks.
    pub fn tunes(&self) -> bool {
        self.search.is_some()
    }

    /// Cheap: simulations wait for the round.
    pub fn observe(&mut self, step: &Step) {
        if self.waiting.len() >= MAX_WAITING_STEPS {
            let steps = std::mem::take(&mut self.waiting);
            self.calibration.learn(&steps);
            if let Some(search) = &mut self.search {
                search.watch(&steps, None);
            }
        }
        if self.waiting.is_empty() {
            self.waiting.reserve_exact(ROUND_S as usize);
        }
        self.waiting.push(step.clone());
    }

    /// Charges the budget with `seconds` whose steps never came, and are known only by their totals.
    pub fn charge(&mut self, seconds: f64, judged: Judged) {
        self.search.iter_mut().for_each(|search| search.charge(seconds, judged));
    }

    /// `None` until enough requests have been timed. `in_force` is what the autoscaler has acknowledged.
    pub fn round(&mut self, in_force: Option<&Tuning>) -> Option<Round> {
        let steps = std::mem::take(&mut self.waiting);
        self.calibration.learn(&steps);
        let (twin, search) = (self.calibration.twin(), self.search.as_mut()?);
        let check = search.watch(&steps, twin);
        search.round(&Evidence { steps: &steps, twin: twin?, check, in_force: in_force? })
    }

    pub fn twin(&self) -> Option<&Twin> {
        self.calibration.twin()
    }

    /// What should outlive a restart.
    pub fn memory(&self) -> Option<Memory> {
        let mut memory = self.search.as_ref()?.memory()?;
        memory.twin = self.twin().cloned();
        Some(memory)
    }

    pub fn restore(&mut self, mut memory: Memory) {
        memory.twin.take().into_iter().for_each(|twin| self.calibration.restore(twin));
        if let Some(search) = &mut self.search {
            search.restore(memory);
        }
    }
}

#[cfg(test)]
mod tests {
    use common::{
        message::{Observation, Sight},
        spec::Objective,
    };

    use super::*;

    #[test]
    fn no_second_goes_uncharged_while_a_round_is_late() {
        let spec = ServiceSpec::new(Objective::on_requests(0.5, 0.99), 1, 10);
        let observation = Observation {
            sight: Sight::Full,
            rps: 10.0,
            violated: Some(true),
            ..Default::default()
        };
        let step = Step { observation, ..Step::default() };
        let memory_with_rounds_every = |seconds: usize| {
            let mut tuner = Tuner::new(&spec, 1);
            for second in 1..=5 * MAX_WAITING_STEPS {
                tuner.observe(&step);
                if second % seconds == 0 {
                    tuner.round(None);
                }
            }
            tuner.memory()
        };
        let late = memory_with_rounds_every(5 * MAX_WAITING_STEPS);
        assert_eq!(late, memory_with_rounds_every(MAX_WAITING_STEPS));
        assert_ne!(late, Tuner::new(&spec, 1).memory());
    }
}
