//! Counting arguments: the pods confined to a set of nodes need that set to be large enough.
//! They prove infeasibility, bound the objective, and suggest which nodes to try.

use std::collections::{BTreeMap, BTreeSet};

use microlp::{ComparisonOp, OptimizationDirection, SolveOptions, Variable};

use super::objective::thousandths;
use super::packer::Pod;
use super::problem::{Amount, DIMENSIONS, Problem};
use super::{Stop, milp};

const MAX_NODE_SETS: usize = 150;
/// Branch-and-bound steps to spend on one suggestion: it need not be the best one.
const SUGGESTION_BRANCHES: u64 = 400;

/// The nodes in use must together supply `demand`.
struct Cover {
    /// Per node; zero outside the set.
    supply: Vec<u64>,
    demand: u64,
    subject: CoverSubject,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CoverSubject {
    /// A dimension of [`Amount`].
    Resource(usize),
    /// Places for the replicas of a group.
    Replicas(usize),
}

/// A proof that not everything fits.
pub(crate) struct Shortage {
    pub subject: CoverSubject,
    pub nodes: Vec<usize>,
    pub demand: u64,
    pub supply: u64,
}

pub(crate) fn shortages(problem: &Problem) -> Vec<Shortage> {
    let shortage = |cover: Cover| {
        let supply = cover.supply.iter().sum();
        let nodes = problem.nodes().filter(|&node| cover.supply[node] > 0).collect();
        let Cover { demand, subject, .. } = cover;
        (supply < demand).then_some(Shortage { subject, nodes, demand, supply })
    };
    let mut found: Vec<_> = covers(problem, &Pod::unplaced(problem), &problem.capacity)
        .into_iter()
        .filter_map(shortage)
        .collect();
    found.extend(crowded_domains(problem));
    found
}

/// Groups with more replicas than their zones, or other domains, may hold.
fn crowded_domains(problem: &Problem) -> impl Iterator<Item = Shortage> {
    problem.groups.iter().enumerate().filter_map(|(index, group)| {
        let nodes: Vec<usize> = problem.nodes().filter(|&node| group.allowed[node]).collect();
        let places = group.rules.iter().filter(|rule| rule.other == index).filter_map(|rule| {
            let topology = &problem.topologies[rule.topology];
            let domains = nodes.iter().map(|&node| topology.around(node).first());
            let domains: BTreeSet<_> = domains.collect::<Option<_>>()?;
            Some(domains.len() as u64 * u64::from(rule.limit))
        });
        let (supply, demand) = (places.min()?, group.replicas.into());
        (supply < demand).then_some(Shortage {
            subject: CoverSubject::Replicas(index),
            nodes,
            demand,
            supply,
        })
    })
}

fn covers(problem: &Problem, pods: &[Pod], capacity: &[Amount]) -> Vec<Cover> {
    let mut confined = BTreeMap::<&[bool], Amount>::new();
    for pod in pods {
        let total = confined.entry(&pod.permitted).or_default();
        *total = plus(*total, problem.groups[pod.group].demand);
    }
    let mut covers = Vec::new();
    for set in &node_sets(problem, confined.keys().copied().take(MAX_NODE_SETS).collect()) {
        let is_inside = |inner: &[bool]| inner.iter().zip(set).all(|(inner, outer)| inner <= outer);
        let inside = confined.iter().filter(|(inner, _)| is_inside(inner));
        let demand = inside.fold(Amount::default(), |total, (_, &amount)| plus(total, amount));
        for d in (0..DIMENSIONS).filter(|&d| demand[d] > 0) {
            let supply = problem.nodes().map(|n| if set[n] { capacity[n][d] } else { 0 });
            let subject = CoverSubject::Resource(d);
            covers.push(Cover { supply: supply.collect(), demand: demand[d], subject });
        }
    }
    covers.extend((0..problem.groups.len()).filter_map(|group| replica_cover(problem, group)));
    covers
}

/// All nodes, the sets that pods are confined to, and the smallest unions of two that overlap,
/// whose pods compete for the nodes that they share.
fn node_sets(problem: &Problem, confining: Vec<&[bool]>) -> Vec<Vec<bool>> {
    let size = |set: &[bool]| set.iter().filter(|&&inside| inside).count();
    let mut unions = BTreeSet::new();
    for (index, first) in confining.iter().enumerate() {
        for second in &confining[..index] {
            let union: Vec<bool> = first.iter().zip(*second).map(|(a, b)| a | b).collect();
            if size(&union) < size(first) + size(second) {
                unions.insert((size(&union), union));
            }
        }
    }
    let candidates = std::iter::once(vec![true; problem.capacity.len()])
        .chain(confining.iter().map(|set| set.to_vec()))
        .chain(unions.into_iter().map(|(_, union)| union));
    let mut seen = BTreeSet::new();
    candidates.filter(|set| seen.insert(set.clone())).take(MAX_NODE_SETS).collect()
}

fn plus(a: Amount, b: Amount) -> Amount {
    std::array::from_fn(|d| a[d].saturating_add(b[d]))
}

/// `None` where any one allowed node would do, which the resource covers already say.
fn replica_cover(problem: &Problem, index: usize) -> Option<Cover> {
    let group = &problem.groups[index];
    let supply: Vec<u64> =
        problem.nodes().map(|n| milp::most_pods(problem, index, n).into()).collect();
    let demand = u64::from(group.replicas);
    let is_telling = supply.iter().any(|&s| s > 0 && s < demand) || !group.allowed.contains(&true);
    (demand > 0 && is_telling).then_some(Cover {
        supply,
        demand,
        subject: CoverSubject::Replicas(index),
    })
}

/// No plan's busiest node is below this.
pub(super) fn least_peak(problem: &Problem, pods: &[Pod], dimensions: &[usize]) -> u64 {
    let covers = covers(problem, pods, &problem.capacity);
    let on_average = covers
        .iter()
        .filter(|cover| dimensions.iter().any(|&d| cover.subject == CoverSubject::Resource(d)))
        .map(|cover| thousandths(cover.demand, cover.supply.iter().sum()));
    let alone = pods.iter().filter_map(|pod| {
        let demand = problem.groups[pod.group].demand;
        let use_of = |node: usize| {
            dimensions.iter().map(|&d| thousandths(demand[d], problem.capacity[node][d])).max()
        };
        problem.nodes().filter(|&node| pod.permitted[node]).filter_map(use_of).min()
    });
    on_average.chain(alone).max().unwrap_or(0)
}

/// Chooses nodes that satisfy every cover: a relaxation with one variable per node.
pub(super) struct NodeChoice<'a> {
    covers: Vec<Cover>,
    weights: &'a [u64],
}

impl<'a> NodeChoice<'a> {
    pub fn new(problem: &Problem, pods: &[Pod], weights: &'a [u64]) -> Self {
        Self { covers: covers(problem, pods, problem.highest_loads()), weights }
    }

    /// No plan's nodes weigh less than this.
    pub fn least_weight(&self, stop: Stop) -> u64 {
        let mut model = microlp::Problem::new(OptimizationDirection::Minimize);
        let used: Vec<_> = self.weights.iter().map(|&w| model.add_binary_var(w as f64)).collect();
        self.constrain(&mut model, &used, None);
        let bound = milp::run(&model, stop).ok().and_then(|outcome| outcome.stats().best_bound);
        // Rounding errors must lower the bound, never raise it.
        bound.map_or(0, |bound| (bound * (1.0 - 1e-9) - 1e-3).ceil() as u64)
    }

    /// The roomiest nodes that weigh at most `limit` and lie within none of the sets in `tried`.
    pub fn suggest(&self, limit: u64, tried: &[Vec<bool>], stop: Stop) -> Option<Vec<bool>> {
        let mut model = microlp::Problem::new(OptimizationDirection::Maximize);
        let used: Vec<_> = self.weights.iter().map(|_| model.add_binary_var(0.0)).collect();
        let margin = model.add_var(1.0, (0.0, 10.0));
        self.constrain(&mut model, &used, Some(margin));
        let weight = used.iter().zip(self.weights).map(|(&used, &weight)| (used, weight as f64));
        model.add_constraint(weight, ComparisonOp::Le, limit as f64);
        for set in tried {
            let outside = used.iter().zip(set).filter(|(_, inside)| !**inside);
            model.add_constraint(outside.map(|(&used, _)| (used, 1.0)), ComparisonOp::Ge, 1.0);
        }
        let mut options = SolveOptions::default();
        options.node_limit = Some(SUGGESTION_BRANCHES);
        options.time_limit = Some(stop.remaining().min(milp::SLICE * 3));
        let solution = model.solve_with(options).ok()?.into_solution().ok()?;
        Some(used.iter().map(|&used| solution.var_value(used) > 0.5).collect())
    }

    fn constrain(&self, model: &mut microlp::Problem, used: &[Variable], margin: Option<Variable>) {
        for cover in &self.covers {
            let demand = cover.demand as f64;
            // To the bound, a node that meets the demand alone is worth no more than the demand.
            let ceiling = if margin.is_some() { 4.0 } else { 1.0 };
            let shares = used.iter().zip(&cover.supply).filter(|(_, supply)| **supply > 0);
            let mut row: Vec<_> = shares
                .map(|(&used, &supply)| (used, (supply as f64 / demand).min(ceiling)))
                .collect();
            if matches!(cover.subject, CoverSubject::Resource(d) if d < DIMENSIONS - 1) {
                row.extend(margin.map(|margin| (margin, -1.0)));
            }
            model.add_constraint(row, ComparisonOp::Ge, 1.0);
        }
        // Of nodes that no cover tells apart, the earlier is used first.
        let mut twins = BTreeMap::new();
        for (node, &variable) in used.iter().enumerate() {
            let column: Vec<u64> = self.covers.iter().map(|cover| cover.supply[node]).collect();
            if let Some(earlier) = twins.insert((self.weights[node], column), variable) {
                model.add_constraint([(earlier, 1.0), (variable, -1.0)], ComparisonOp::Ge, 0.0);
            }
        }
    }
}
