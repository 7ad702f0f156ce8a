//! The inputs and choices of a planning run, and solving for them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::adjust::Preference;
use crate::model::Application;
use crate::nodes::Inventory;
use crate::plan::Plan;
use crate::solve::{CPU, MEMORY, PlanObjective, PodLayout, Problem, SolverKind, Stop};

/// The search leaves this share of the time limit for reading and writing.
const TIME_MARGIN: f64 = 0.08;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const EXIT_INTERRUPTED: i32 = 130;

static IS_SOLVING: AtomicBool = AtomicBool::new(false);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes Ctrl-C end a search and keep its best plan. At any other time it ends the program.
pub(crate) fn catch_interrupts() -> Result<()> {
    let on_interrupt = || {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
        if !IS_SOLVING.swap(false, Ordering::Relaxed) {
            std::process::exit(EXIT_INTERRUPTED);
        }
    };
    match ctrlc::set_handler(on_interrupt) {
        // An earlier run in this process has set it.
        Err(ctrlc::Error::MultipleHandlers) => Ok(()),
        result => result.context("cannot handle Ctrl-C"),
    }
}

pub(crate) struct PlanSession {
    pub app: Application,
    pub inventory: Inventory,
    pub preferences: Vec<String>,
    pub solver: SolverKind,
    pub objective: PlanObjective,
    pub time_limit: Duration,
    pub seed: u64,
}

impl PlanSession {
    pub fn solve(&self, solver: SolverKind) -> Result<Plan> {
        let started = Instant::now();
        let nodes = &self.inventory.nodes;
        let preferences =
            self.preferences.iter().map(|spec| Preference::parse(spec, &self.app, nodes));
        let preferences = preferences.collect::<Result<Vec<_>>>()?;
        let problem = Problem::new(&self.app.workloads, nodes, self.objective, &preferences)?;

        let deadline = started + self.time_limit.mul_f64(1.0 - TIME_MARGIN);
        let mut last_shown: Option<(Instant, usize)> = None;
        let mut show = |layout: &PodLayout| {
            let used = layout.nodes_used();
            if last_shown
                .is_none_or(|(at, nodes)| nodes != used || at.elapsed() > PROGRESS_INTERVAL)
            {
                last_shown = Some((Instant::now(), used));
                eprintln!(
                    "{:6.2} s  {}",
                    started.elapsed().as_secs_f64(),
                    progress(&problem, layout)
                );
            }
        };
        IS_INTERRUPTED.store(false, Ordering::Relaxed);
        IS_SOLVING.store(true, Ordering::Relaxed);
        let stop = Stop { deadline, interrupted: &IS_INTERRUPTED };
        let outcome = solver.solver(self.seed).solve(&problem, stop, &mut show);
        IS_SOLVING.store(false, Ordering::Relaxed);

        Ok(Plan {
            app: self.app.clone(),
            nodes: nodes.clone(),
            solver,
            objective: self.objective,
            problem,
            layout: outcome.layout,
            status: outcome.status,
            seconds: started.elapsed().as_secs_f64(),
            not_modelled: self.not_modelled(),
        })
    }

    fn not_modelled(&self) -> Vec<String> {
        let of_workloads = self.app.workloads.iter().flat_map(|workload| {
            workload.not_modelled.iter().map(|what| format!("{}: {what}", workload.name))
        });
        let general = self.app.not_modelled.iter().chain(&self.inventory.not_modelled).cloned();
        of_workloads.chain(general).collect()
    }
}

fn progress(problem: &Problem, layout: &PodLayout) -> String {
    let [cpu, memory] = [CPU, MEMORY].map(|d| {
        let percent =
            |n: usize| 100.0 * layout.load(n)[d] as f64 / problem.capacity[n][d].max(1) as f64;
        problem.nodes().map(percent).fold(0.0, f64::max)
    });
    let nodes = layout.nodes_used();
    format!("best so far: {nodes} nodes, the busiest at {cpu:.1}% CPU and {memory:.1}% memory")
}
