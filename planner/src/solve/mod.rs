//! Assigns pods to nodes.

mod cover;
mod exact;
mod greedy;
mod layout;
mod milp;
mod objective;
mod packer;
mod problem;
mod reach;
mod separation;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::ValueEnum;

pub(crate) use cover::{CoverSubject, Shortage, shortages};
pub(crate) use layout::PodLayout;
pub(crate) use objective::PlanObjective;
pub(crate) use problem::{CPU, MEMORY, Problem};

pub(crate) trait Solver {
    /// Calls `on_better` with each complete plan that beats the ones before it.
    fn solve(&self, problem: &Problem, stop: Stop, on_better: &mut dyn FnMut(&PodLayout))
    -> Solved;
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum SolverKind {
    /// Searches for the best plan and proves it where time allows
    Exact,
    /// One pass, largest CPU request first
    #[value(alias = "greedy-cpu")]
    Greedy,
    /// One pass, largest memory request first
    GreedyMemory,
}

impl SolverKind {
    pub fn solver(self, seed: u64) -> Box<dyn Solver> {
        match self {
            Self::Exact => Box::new(exact::Exact { seed }),
            Self::Greedy => Box::new(greedy::Greedy { by: CPU }),
            Self::GreedyMemory => Box::new(greedy::Greedy { by: MEMORY }),
        }
    }
}

impl fmt::Display for SolverKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write_flag_value(self, out)
    }
}

fn write_flag_value(choice: &impl ValueEnum, out: &mut fmt::Formatter) -> fmt::Result {
    choice.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PlanStatus {
    /// Proved: no plan is better.
    Optimal,
    Feasible,
    /// Proved: no plan places everything.
    Infeasible,
    /// Something is unplaced, and a complete plan may exist.
    Unknown,
}

impl PlanStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Optimal => "optimal",
            Self::Feasible => "feasible",
            Self::Infeasible => "infeasible",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_placed(self) -> bool {
        matches!(self, Self::Optimal | Self::Feasible)
    }
}

pub(crate) struct Solved {
    pub status: PlanStatus,
    /// Partial unless the status says that everything is placed.
    pub layout: PodLayout,
}

/// When a search must hand in what it has.
#[derive(Clone, Copy)]
pub(crate) struct Stop<'a> {
    pub deadline: Instant,
    pub interrupted: &'a AtomicBool,
}

impl Stop<'_> {
    fn is_due(self) -> bool {
        self.interrupted.load(Ordering::Relaxed) || Instant::now() >= self.deadline
    }

    fn remaining(self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn within(self, span: Duration) -> Self {
        Self { deadline: self.deadline.min(Instant::now() + span), ..self }
    }
}
