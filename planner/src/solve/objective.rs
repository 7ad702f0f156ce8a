//! What makes one plan better than another.

use std::fmt;

use anyhow::{Context, Result};

use super::layout::PodLayout;
use super::problem::{CPU, MEMORY, Problem};
use crate::adjust::Preference;
use crate::model::{PlanNode, Workload};

/// A full node, in the unit of [`Criterion::Peak`].
pub(super) const FULL: u64 = 1000;
/// The solver's arithmetic is reliable while weights span no more than this.
const MAX_WEIGHT: f64 = 1e6;
/// An untolerated PreferNoSchedule taint counts as much as the strongest node affinity.
const TAINT_PENALTY: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum PlanObjective {
    /// Use as few nodes as possible
    FewestNodes,
    /// Minimise the summed `cost` of the nodes in use
    LeastCost,
    /// Leave the least CPU idle on the nodes in use
    LeastIdleCpu,
    /// Leave the least memory idle on the nodes in use
    LeastIdleMemory,
    /// Leave the least idle CPU plus memory, each as a share of the fleet's
    LeastIdleBoth,
    /// Leave the largest share of CPU idle on the busiest node
    MostIdleCpu,
    /// Leave the largest share of memory idle on the busiest node
    MostIdleMemory,
    /// Leave the largest share idle of the busiest resource on any node
    MostIdleBoth,
}

impl fmt::Display for PlanObjective {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        super::write_flag_value(self, out)
    }
}

/// A whole number to minimise.
pub(super) enum Criterion {
    /// The sum over pods of a penalty, indexed by group, then node.
    Penalty(Vec<Vec<u32>>),
    /// The sum of the weights of the nodes in use.
    NodeWeight(Vec<u64>),
    /// The highest use of these resources on any node, in thousandths.
    Peak(&'static [usize]),
}

impl Criterion {
    pub fn value(&self, problem: &Problem, layout: &PodLayout) -> u64 {
        match self {
            Self::Penalty(penalty) => layout
                .entries()
                .map(|(group, node, count)| u64::from(penalty[group][node]) * u64::from(count))
                .sum(),
            Self::NodeWeight(weights) => {
                problem.nodes().filter(|&node| layout.is_used(node)).map(|node| weights[node]).sum()
            }
            Self::Peak(dimensions) => problem
                .nodes()
                .flat_map(|node| dimensions.iter().map(move |&d| (node, d)))
                .map(|(node, d)| thousandths(layout.load(node)[d], problem.capacity[node][d]))
                .max()
                .unwrap_or(0),
        }
    }
}

pub(super) fn thousandths(load: u64, capacity: u64) -> u64 {
    (u128::from(load) * u128::from(FULL)).div_ceil(capacity.max(1).into()) as u64
}

/// The user's preferences, then the objective, then the application's own preferences.
pub(super) fn criteria(
    problem: &Problem,
    workloads: &[Workload],
    nodes: &[PlanNode],
    objective: PlanObjective,
    preferences: &[Preference],
) -> Result<Vec<Criterion>> {
    let rank = |group: usize, node: &PlanNode| {
        let own = preferences.iter().filter(|each| each.workload == Some(group));
        let general = preferences.iter().filter(|each| each.workload.is_none());
        own.chain(general).take_while(|each| !each.matches(node)).count() as u32
    };
    let unmet_wishes = |group: usize, node: &PlanNode| {
        let workload = &workloads[group];
        let unmet = workload.preferred.iter().filter(|(term, _)| !term.matches(node));
        unmet.map(|(_, weight)| weight).sum::<u32>()
            + TAINT_PENALTY * workload.untolerated(node).count() as u32
    };
    let goal = match objective {
        PlanObjective::FewestNodes => Criterion::NodeWeight(vec![1; nodes.len()]),
        PlanObjective::LeastCost => node_weights(nodes.iter().map(cost).collect::<Result<_>>()?),
        PlanObjective::LeastIdleCpu => node_weights(sizes(problem, CPU)),
        PlanObjective::LeastIdleMemory => node_weights(sizes(problem, MEMORY)),
        PlanObjective::LeastIdleBoth => {
            let (cpu, memory) = (shares(sizes(problem, CPU)), shares(sizes(problem, MEMORY)));
            node_weights(cpu.zip(memory).map(|(cpu, memory)| (cpu + memory) * MAX_WEIGHT).collect())
        }
        PlanObjective::MostIdleCpu => Criterion::Peak(&[CPU]),
        PlanObjective::MostIdleMemory => Criterion::Peak(&[MEMORY]),
        PlanObjective::MostIdleBoth => Criterion::Peak(&[CPU, MEMORY]),
    };
    let ordered =
        [penalty(problem, nodes, rank), Some(goal), penalty(problem, nodes, unmet_wishes)];
    Ok(ordered.into_iter().flatten().collect())
}

fn cost(node: &PlanNode) -> Result<f64> {
    node.cost.with_context(|| format!("least-cost needs a cost for node {}", node.name))
}

fn sizes(problem: &Problem, dimension: usize) -> Vec<f64> {
    problem.capacity.iter().map(|capacity| capacity[dimension] as f64).collect()
}

fn shares(sizes: Vec<f64>) -> impl Iterator<Item = f64> {
    let total = sizes.iter().sum::<f64>().max(1.0);
    sizes.into_iter().map(move |size| size / total)
}

pub(super) fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The smallest whole numbers in these proportions, so that a plan that is better at all is
/// better by at least 1.
fn node_weights(values: Vec<f64>) -> Criterion {
    let millionths: Vec<u128> = values.iter().map(|value| (value * 1e6).round() as u128).collect();
    let divisor = millionths.iter().copied().fold(0, gcd).max(1) as f64;
    let largest = millionths.iter().copied().max().unwrap_or(0) as f64;
    let unit = divisor.max(largest / MAX_WEIGHT);
    Criterion::NodeWeight(millionths.iter().map(|&v| (v as f64 / unit).round() as u64).collect())
}

/// Each group's best allowed node gets zero. `None` when no group can tell its nodes apart.
fn penalty(
    problem: &Problem,
    nodes: &[PlanNode],
    of: impl Fn(usize, &PlanNode) -> u32,
) -> Option<Criterion> {
    let rows = problem.groups.iter().enumerate().map(|(index, group)| {
        let is_option = |node: usize| group.replicas > 0 && group.allowed[node];
        let raw: Vec<_> =
            problem.nodes().map(|n| is_option(n).then(|| of(index, &nodes[n]))).collect();
        let least = raw.iter().flatten().copied().min().unwrap_or(0);
        raw.iter().map(|value| value.map_or(0, |value| value - least)).collect()
    });
    let table: Vec<Vec<u32>> = rows.collect();
    table.iter().flatten().any(|&value| value > 0).then_some(Criterion::Penalty(table))
}
