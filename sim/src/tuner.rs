//! Tuners: they watch a service's decisions, try other thresholds on its twin, and pick.
//!
//! The coordinator and the backtest drive them alike: [`Tuner::observe`] each second, and
//! [`Tuner::round`] every [`ROUND_S`].

mod auto;
mod paper;
mod rehearsal;
mod round;
mod trainer;
mod twin;

use common::{
    message::{Step, Tuning},
    spec::{Policy, ServiceSpec},
};

pub use auto::Memory;
pub use round::{Candidate, Cause, Round, TwinCheck};
pub use twin::Twin;

pub const ROUND_S: u64 = 10;
/// If rounds fall behind, older seconds are dropped.
const MAX_WAITING_STEPS: usize = 120;

pub struct Tuner {
    waiting: std::collections::VecDeque<Step>,
    learner: twin::Learner,
    search: Search,
}

enum Search {
    Auto(Box<auto::Auto>),
    Paper(Box<paper::Paper>),
    Fuzzy(Box<trainer::Trainer>),
    /// The twin is still fitted, for what-if questions.
    Nothing,
}

impl Tuner {
    pub fn new(spec: &ServiceSpec, seed: u64) -> Self {
        let search = match spec.policy {
            Policy::Auto => Search::Auto(Box::new(auto::Auto::new(spec.clone(), seed))),
            Policy::Latency { tuner: Some(settings), .. } => {
                Search::Paper(Box::new(paper::Paper::new(spec.clone(), settings, seed)))
            }
            Policy::Fuzzy => Search::Fuzzy(Box::new(trainer::Trainer::new(spec.clone(), seed))),
            _ => Search::Nothing,
        };
        Self { waiting: Default::default(), learner: twin::Learner::default(), search }
    }

    /// Whether the policy has thresholds that this tuner picks.
    pub fn tunes(&self) -> bool {
        !matches!(self.search, Search::Nothing)
    }

    /// Cheap: the work waits for the round.
    pub fn observe(&mut self, step: &Step) {
        if self.waiting.len() >= MAX_WAITING_STEPS {
            self.waiting.pop_front();
        }
        self.waiting.push_back(step.clone());
    }

    /// `None` until a request has been timed. `in_force` is what the autoscaler has acknowledged.
    pub fn round(&mut self, in_force: Option<&Tuning>) -> Option<Round> {
        let steps: Vec<Step> = self.waiting.drain(..).collect();
        let was_refitted = self.learner.learn(&steps);
        let twin = self.learner.twin()?;
        match (&mut self.search, in_force?) {
            (Search::Auto(auto), Tuning::Demand(in_force)) => {
                auto.round(&steps, twin, was_refitted, *in_force)
            }
            (Search::Paper(paper), Tuning::Latency { threshold_s }) => {
                paper.round(&steps, twin, *threshold_s)
            }
            (Search::Fuzzy(trainer), Tuning::Fuzzy(table)) => trainer.round(&steps, twin, table),
            _ => None,
        }
    }

    pub fn twin(&self) -> Option<&Twin> {
        self.learner.twin()
    }

    /// What should outlive a restart.
    pub fn memory(&self) -> Option<Memory> {
        match &self.search {
            Search::Auto(auto) => Some(auto.memory.clone()),
            _ => None,
        }
    }

    pub fn restore(&mut self, memory: Memory) {
        if let Search::Auto(auto) = &mut self.search {
            auto.restore(memory);
        }
    }
}
