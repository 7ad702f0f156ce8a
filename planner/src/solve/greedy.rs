//! One pass: each pod goes to the best node that still takes it.

use std::cmp::Reverse;

use super::objective::{Criterion, thousandths};
use super::{PlanStatus, PodLayout, Problem, Solved, Solver, Stop, shortages};

pub(super) struct Greedy {
    /// The resource by which pods and nodes are sorted.
    pub by: usize,
}

impl Solver for Greedy {
    fn solve(&self, problem: &Problem, _: Stop, _: &mut dyn FnMut(&PodLayout)) -> Solved {
        let layout = self.place(problem);
        let status = if problem.stranded.is_empty() && layout.is_complete(problem) {
            PlanStatus::Feasible
        } else if problem.stranded.is_empty() && shortages(problem).is_empty() {
            PlanStatus::Unknown
        } else {
            PlanStatus::Infeasible
        };
        Solved { status, layout }
    }
}

impl Greedy {
    pub fn place(&self, problem: &Problem) -> PodLayout {
        let mut order: Vec<usize> = (0..problem.groups.len()).collect();
        // Pods with few nodes to choose from go first, or others would take their room.
        order.sort_by_cached_key(|&index| {
            let group = &problem.groups[index];
            let choices = group.allowed.iter().filter(|&&allowed| allowed).count();
            (choices, Reverse(group.demand[self.by]), Reverse(group.demand))
        });
        let mut layout = PodLayout::empty(problem);
        for group in order {
            for _ in 0..problem.groups[group].replicas {
                let open = problem.nodes().filter(|&node| layout.accepts(problem, group, node));
                let best = open.min_by_key(|&node| self.rank(problem, &layout, group, node));
                let Some(node) = best else { break };
                layout.add(problem, group, node);
            }
        }
        layout
    }

    /// What the pod would add to each criterion, then the largest node first.
    fn rank(&self, problem: &Problem, layout: &PodLayout, group: usize, node: usize) -> impl Ord {
        let capacity = problem.capacity[node];
        let mut added = [0u128; 3];
        for (slot, criterion) in added.iter_mut().zip(&problem.criteria) {
            *slot = match criterion {
                Criterion::Penalty(penalty) => penalty[group][node].into(),
                Criterion::NodeWeight(_) if layout.is_used(node) => 0,
                Criterion::NodeWeight(weights) => {
                    (u128::from(weights[node]) << 64) / u128::from(capacity[self.by].max(1))
                }
                Criterion::Peak(dimensions) => {
                    let after = |d: usize| layout.load(node)[d] + problem.groups[group].demand[d];
                    let uses = dimensions.iter().map(|&d| thousandths(after(d), capacity[d]));
                    uses.max().unwrap_or(0).into()
                }
            };
        }
        (added, Reverse(capacity[self.by]), Reverse(capacity))
    }
}
