//! The exact solver. Local search finds plans; covers and the integer programme prove them.
//! The two take turns, each turn longer than the last, one criterion after another.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::cover::{self, NodeChoice};
use super::greedy::Greedy;
use super::objective::{Criterion, FULL};
use super::packer::{Pod, pack};
use super::problem::Amount;
use super::{CPU, MEMORY, PlanStatus, PodLayout, Problem, Solved, Solver, Stop, milp, shortages};

const FIRST_STEPS: u64 = 500;
const MAX_STEPS: u64 = 200_000;
const FAILURES_PER_TURN: u32 = 6;
const SHORTEST_PROOF_TURN: Duration = Duration::from_millis(50);

pub(super) struct Exact {
    pub seed: u64,
}

impl Solver for Exact {
    fn solve(
        &self,
        problem: &Problem,
        stop: Stop,
        on_better: &mut dyn FnMut(&PodLayout),
    ) -> Solved {
        let [by_cpu, by_memory] = [CPU, MEMORY].map(|by| Greedy { by }.place(problem));
        let best = std::cmp::min_by_key(by_cpu, by_memory, |layout| {
            let placed: u32 = layout.entries().map(|(_, _, count)| count).sum();
            (std::cmp::Reverse(placed), problem.score(layout))
        });
        let rng = SmallRng::seed_from_u64(self.seed);
        let mut search = ExactSearch { problem, best, rng, steps: FIRST_STEPS, on_better };
        let status = search.run(stop);
        Solved { status, layout: search.best }
    }
}

struct ExactSearch<'a> {
    problem: &'a Problem,
    best: PodLayout,
    rng: SmallRng,
    /// How long one packing attempt may take.
    steps: u64,
    on_better: &'a mut dyn FnMut(&PodLayout),
}

impl ExactSearch<'_> {
    fn run(&mut self, stop: Stop) -> PlanStatus {
        if !self.problem.stranded.is_empty() {
            return PlanStatus::Infeasible;
        }
        if let Err(status) = self.place_everything(stop) {
            return status;
        }
        (self.on_better)(&self.best);
        let stages = self.problem.criteria.len();
        let mut is_proved = true;
        for stage in 0..stages {
            let share = if stage + 1 == stages { 1.0 } else { 0.6 };
            is_proved &= self.minimise(stage, stop.within(stop.remaining().mul_f64(share)));
        }
        if is_proved { PlanStatus::Optimal } else { PlanStatus::Feasible }
    }

    fn place_everything(&mut self, stop: Stop) -> Result<(), PlanStatus> {
        let problem = self.problem;
        if self.best.is_complete(problem) {
            return Ok(());
        }
        if !shortages(problem).is_empty() {
            return Err(PlanStatus::Infeasible);
        }
        let (started, pods) = (Instant::now(), Pod::unplaced(problem));
        let capacity = self.capacity_of(|_| true);
        while !stop.is_due() {
            let attempt = |_| pack(problem, &pods, &capacity, self.steps, &mut self.rng, stop);
            let finding = match (0..FAILURES_PER_TURN).find_map(attempt) {
                Some(layout) => milp::MilpResult { layout: Some(layout), is_final: false },
                None => self.proof_turn(&[], started, stop),
            };
            if let Some(layout) = finding.layout {
                self.best = layout;
                return Ok(());
            }
            if finding.is_final {
                return Err(PlanStatus::Infeasible);
            }
        }
        Err(PlanStatus::Unknown)
    }

    /// Lowers one criterion without raising an earlier one. True if it is proved least.
    fn minimise(&mut self, stage: usize, stop: Stop) -> bool {
        let started = Instant::now();
        let bound = self.lower_bound(stage, stop.within(stop.remaining() / 10));
        self.steps = FIRST_STEPS;
        let mut patience = FAILURES_PER_TURN;
        loop {
            patience += 2;
            let (mut failures, mut tried) = (0, Vec::new());
            while failures < patience && self.value(stage) > bound && !stop.is_due() {
                let found = self.attempt(stage, bound, failures, &mut tried, stop);
                failures = if self.adopt(found) { 0 } else { failures + 1 };
            }
            if self.value(stage) <= bound || stop.is_due() {
                return self.value(stage) <= bound;
            }
            let mut limits = self.problem.score(&self.best)[..=stage].to_vec();
            limits[stage] -= 1;
            let finding = self.proof_turn(&limits, started, stop);
            self.adopt(finding.layout);
            if finding.is_final {
                return true;
            }
        }
    }

    fn proof_turn(&mut self, limits: &[u64], started: Instant, stop: Stop) -> milp::MilpResult {
        self.steps = (self.steps * 2).min(MAX_STEPS);
        let share = if milp::is_small(self.problem) { 1.0 } else { 0.15 };
        let turn = started.elapsed().mul_f64(share).max(SHORTEST_PROOF_TURN);
        milp::search(self.problem, limits, stop.within(turn))
    }

    fn value(&self, stage: usize) -> u64 {
        self.problem.criteria[stage].value(self.problem, &self.best)
    }

    fn adopt(&mut self, layout: Option<PodLayout>) -> bool {
        let problem = self.problem;
        let better = layout.filter(|layout| problem.score(layout) < problem.score(&self.best));
        let Some(better) = better else { return false };
        self.best = better;
        (self.on_better)(&self.best);
        true
    }

    fn lower_bound(&self, stage: usize, stop: Stop) -> u64 {
        // Penalties already at zero confine every pod; otherwise pods may trade places.
        let is_confined = (0..stage).all(|earlier| self.value(earlier) == 0);
        let pods = if is_confined { self.pods(stage) } else { Pod::unplaced(self.problem) };
        match &self.problem.criteria[stage] {
            Criterion::Penalty(_) => 0,
            Criterion::Peak(dimensions) => cover::least_peak(self.problem, &pods, dimensions),
            Criterion::NodeWeight(weights) => {
                NodeChoice::new(self.problem, &pods, weights).least_weight(stop)
            }
        }
    }

    /// The best plan's pods, each barred from nodes where a penalty up to `stage` is higher.
    fn pods(&self, stage: usize) -> Vec<Pod> {
        let pods = self.best.entries().flat_map(|(group, home, count)| {
            let is_no_worse = |node: usize| {
                self.problem.criteria[..=stage].iter().all(|criterion| match criterion {
                    Criterion::Penalty(penalty) => penalty[group][node] <= penalty[group][home],
                    _ => true,
                })
            };
            let allowed = &self.problem.groups[group].allowed;
            let permitted = self.problem.nodes().map(|n| allowed[n] && is_no_worse(n)).collect();
            std::iter::repeat_n(Pod { group, node: Some(home), permitted }, count as usize)
        });
        pods.collect()
    }

    /// Sets a target that would beat the best plan, and tries to pack into it.
    fn attempt(
        &mut self,
        stage: usize,
        bound: u64,
        failures: u32,
        tried: &mut Vec<Vec<bool>>,
        stop: Stop,
    ) -> Option<PodLayout> {
        let problem = self.problem;
        let mut pods = self.pods(stage);
        let just_better = self.value(stage) - 1;
        // Aim halfway to the bound at first, and closer after each failure.
        let target = just_better - (just_better - bound).unbounded_shr(2 * failures + 1);
        let capacity = match &problem.criteria[stage] {
            Criterion::Peak(dimensions) => self.capacity_at_peak(dimensions, target),
            Criterion::NodeWeight(weights) => {
                let choice = NodeChoice::new(problem, &pods, weights);
                let open = choice.suggest(target, tried, stop).or_else(|| self.close_one())?;
                tried.push(open.clone());
                self.capacity_of(|node| open[node])
            }
            Criterion::Penalty(penalty) => {
                let capacity = self.capacity_holding(stage);
                promote_one(&mut pods, penalty, &capacity, &mut self.rng)?;
                capacity
            }
        };
        // Separation rules can leave no single move that helps, so every third try starts afresh.
        if failures % 3 == 2 {
            pods.iter_mut().for_each(|pod| pod.node = None);
        }
        pack(problem, &pods, &capacity, self.steps, &mut self.rng, stop)
    }

    fn close_one(&mut self) -> Option<Vec<bool>> {
        let nodes = self.problem.nodes();
        let closed = nodes.clone().filter(|&node| self.best.is_used(node)).choose(&mut self.rng)?;
        Some(nodes.map(|node| node != closed && self.best.is_used(node)).collect())
    }

    fn capacity_of(&self, is_open: impl Fn(usize) -> bool) -> Vec<Option<Amount>> {
        self.problem
            .nodes()
            .map(|node| is_open(node).then(|| self.problem.capacity[node]))
            .collect()
    }

    fn capacity_at_peak(&self, dimensions: &[usize], peak: u64) -> Vec<Option<Amount>> {
        let mut capacity = self.capacity_of(|_| true);
        for amount in capacity.iter_mut().flatten() {
            dimensions.iter().for_each(|&d| amount[d] = amount[d] * peak / FULL);
        }
        capacity
    }

    /// Capacities within which the criterion before `stage` cannot get worse.
    fn capacity_holding(&self, stage: usize) -> Vec<Option<Amount>> {
        match self.problem.criteria[..stage].last() {
            Some(Criterion::Peak(dimensions)) => {
                self.capacity_at_peak(dimensions, self.value(stage - 1))
            }
            Some(Criterion::NodeWeight(_)) => self.capacity_of(|node| self.best.is_used(node)),
            _ => self.capacity_of(|_| true),
        }
    }
}

/// Confines a random pod to open nodes that it likes better than its own.
fn promote_one(
    pods: &mut [Pod],
    penalty: &[Vec<u32>],
    capacity: &[Option<Amount>],
    rng: &mut SmallRng,
) -> Option<()> {
    let better_nodes = |pod: &Pod| -> Rc<[bool]> {
        let row = &penalty[pod.group];
        let own = pod.node.map_or(0, |home| row[home]);
        (0..row.len()).map(|n| pod.permitted[n] && capacity[n].is_some() && row[n] < own).collect()
    };
    let pod = pods.iter_mut().filter(|pod| better_nodes(pod).contains(&true)).choose(rng)?;
    pod.permitted = better_nodes(pod);
    Some(())
}
