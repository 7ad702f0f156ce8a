//! Guided local search for a packing into given capacities.
//!
//! Every pod is always on some node, and nodes may be overloaded. A step takes an overloaded
//! node and makes the move or swap that most lowers the weighted overload. When there is none,
//! that node's overload gets heavier, until passing it on to another node pays.

use std::rc::Rc;

use rand::prelude::*;

use super::problem::{Amount, DIMENSIONS, Problem};
use super::{PodLayout, Stop};

/// How fast an overload's weight grows. Each attempt draws a rate, since none suits every problem.
const WEIGHT_GROWTH: std::ops::Range<f64> = 1.5..8.0;
const MAX_WEIGHT: f64 = 1e4;

type PerResource = [f64; DIMENSIONS];

#[derive(Clone)]
pub(super) struct Pod {
    pub group: usize,
    /// Where the search starts it, if that node is still open to it.
    pub node: Option<usize>,
    pub permitted: Rc<[bool]>,
}

impl Pod {
    pub fn unplaced(problem: &Problem) -> Vec<Self> {
        let of_each_group = problem.groups.iter().enumerate().flat_map(|(index, group)| {
            let pod = Self { group: index, node: None, permitted: group.allowed[..].into() };
            std::iter::repeat_n(pod, group.replicas as usize)
        });
        of_each_group.collect()
    }
}

/// Tries for `steps` steps to fit `pods` into `capacity`, in which `None` is a closed node.
pub(super) fn pack(
    problem: &Problem,
    pods: &[Pod],
    capacity: &[Option<Amount>],
    steps: u64,
    rng: &mut SmallRng,
    stop: Stop,
) -> Option<PodLayout> {
    let mut packer = Packer::new(problem, pods, capacity, rng.random_range(WEIGHT_GROWTH));
    packer.start(rng)?;
    for _ in 0..steps {
        let overloaded = packer.open.iter().copied().filter(|&node| packer.is_overloaded(node));
        let Some(node) = overloaded.choose(rng) else { return packer.finish() };
        if stop.is_due() {
            break;
        }
        packer.relieve(node);
    }
    None
}

struct Packer<'a> {
    problem: &'a Problem,
    pods: &'a [Pod],
    open: Vec<usize>,
    demand: Vec<PerResource>,
    /// Load less capacity, per node. Whole numbers below 2^53, so exact.
    excess: Vec<PerResource>,
    weights: Vec<PerResource>,
    /// One over the mean pod's request, which puts CPU and memory on one scale.
    base_weights: PerResource,
    residents: Vec<Vec<usize>>,
    layout: PodLayout,
    growth: f64,
}

/// `pod` moves to the node `to`, and `partner`, if any, moves from there to `pod`'s node.
struct Swap {
    pod: usize,
    to: usize,
    partner: Option<usize>,
}

impl<'a> Packer<'a> {
    fn new(
        problem: &'a Problem,
        pods: &'a [Pod],
        capacity: &[Option<Amount>],
        growth: f64,
    ) -> Self {
        let demand: Vec<PerResource> =
            pods.iter().map(|pod| problem.groups[pod.group].demand.map(|d| d as f64)).collect();
        let base_weights = std::array::from_fn(|d| {
            pods.len() as f64 / demand.iter().map(|each| each[d]).sum::<f64>().max(1.0)
        });
        Self {
            problem,
            pods,
            open: problem.nodes().filter(|&node| capacity[node].is_some()).collect(),
            demand,
            excess: capacity.iter().map(|c| c.unwrap_or_default().map(|d| -(d as f64))).collect(),
            weights: vec![base_weights; capacity.len()],
            base_weights,
            growth,
            residents: vec![Vec::new(); capacity.len()],
            layout: PodLayout::empty(problem),
        }
    }

    /// Puts every pod somewhere, heedless of capacity; `None` if separation leaves one no node.
    fn start(&mut self, rng: &mut SmallRng) -> Option<()> {
        let mut homeless = Vec::new();
        for (index, pod) in self.pods.iter().enumerate() {
            match pod.node.filter(|node| self.open.contains(node) && pod.permitted[*node]) {
                Some(node) => self.add(index, node),
                None => homeless.push(index),
            }
        }
        homeless.shuffle(rng);
        for pod in homeless {
            let options = self.open.iter().copied().filter(|&node| self.may_join(pod, node));
            let added =
                |node| self.overload(node, self.demand[pod]) - self.overload(node, [0.0; 3]);
            let mut options: Vec<usize> = options.collect();
            options.shuffle(rng);
            let node = options.into_iter().min_by(|&a, &b| added(a).total_cmp(&added(b)))?;
            self.add(pod, node);
        }
        Some(())
    }

    fn finish(&self) -> Option<PodLayout> {
        let pods = self.residents.iter().enumerate().flat_map(|(node, residents)| {
            residents.iter().map(move |&pod| (self.pods[pod].group, node))
        });
        PodLayout::checked(self.problem, pods)
    }

    fn may_join(&self, pod: usize, node: usize) -> bool {
        let pod = &self.pods[pod];
        pod.permitted[node] && self.layout.keeps_apart(self.problem, pod.group, node)
    }

    fn is_overloaded(&self, node: usize) -> bool {
        self.excess[node].iter().any(|&excess| excess > 0.0)
    }

    /// The node's weighted overload if its load grew by `change`.
    fn overload(&self, node: usize, change: PerResource) -> f64 {
        let (excess, weights) = (&self.excess[node], &self.weights[node]);
        let part = |d: usize| weights[d] * (excess[d] + change[d]).max(0.0);
        part(0) + part(1) + part(2)
    }

    fn add(&mut self, pod: usize, node: usize) {
        self.residents[node].push(pod);
        self.layout.add(self.problem, self.pods[pod].group, node);
        self.excess[node] = std::array::from_fn(|d| self.excess[node][d] + self.demand[pod][d]);
    }

    fn remove(&mut self, pod: usize, node: usize) {
        self.residents[node].retain(|&resident| resident != pod);
        self.layout.remove(self.problem, self.pods[pod].group, node);
        self.excess[node] = minus(self.excess[node], self.demand[pod]);
    }

    fn relieve(&mut self, node: usize) {
        let Some(Swap { pod, to, partner }) = self.best_exchange(node) else {
            return self.reweigh(node);
        };
        self.remove(pod, node);
        self.add(pod, to);
        if let Some(partner) = partner {
            self.remove(partner, to);
            self.add(partner, node);
        }
    }

    fn reweigh(&mut self, stuck: usize) {
        let decay = self.growth.powf(-1.0 / self.open.len() as f64);
        let mut heaviest: f64 = 1.0;
        for &node in &self.open {
            for d in 0..DIMENSIONS {
                let (weight, base) = (&mut self.weights[node][d], self.base_weights[d]);
                if self.excess[node][d] <= 0.0 {
                    *weight = (*weight * decay).max(base);
                } else if node == stuck {
                    *weight *= self.growth;
                    heaviest = heaviest.max(*weight / base);
                }
            }
        }
        // Only ratios matter, so all weights shrink together rather than meet at a ceiling.
        if heaviest > MAX_WEIGHT {
            for weights in &mut self.weights {
                *weights =
                    std::array::from_fn(|d| (weights[d] / self.growth).max(self.base_weights[d]));
            }
        }
    }

    fn best_exchange(&mut self, from: usize) -> Option<Swap> {
        let nothing = PerResource::default();
        let (mut best, mut best_gain) = (None, 1e-9);
        // The layout is taken out of `self`, so that trial moves can change it while `self` is borrowed.
        let mut layout = std::mem::take(&mut self.layout);
        for &to in self.open.iter().filter(|&&to| to != from) {
            let before = self.overload(from, nothing) + self.overload(to, nothing);
            let partners = self.residents[to].iter().filter(|&&pod| self.pods[pod].permitted[from]);
            for partner in std::iter::once(None).chain(partners.copied().map(Some)) {
                if before <= best_gain {
                    break;
                }
                let returned = partner.map_or(nothing, |partner| self.demand[partner]);
                for &pod in &self.residents[from] {
                    let sent = minus(self.demand[pod], returned);
                    let gain = before
                        - self.overload(to, sent)
                        - self.overload(from, minus(nothing, sent));
                    let exchange = Swap { pod, to, partner };
                    if gain > best_gain + before * 1e-12
                        && self.is_legal(&exchange, from, &mut layout)
                    {
                        (best, best_gain) = (Some(exchange), gain);
                    }
                }
            }
        }
        self.layout = layout;
        best
    }

    fn is_legal(&self, exchange: &Swap, from: usize, layout: &mut PodLayout) -> bool {
        let (problem, to) = (self.problem, exchange.to);
        let pod = &self.pods[exchange.pod];
        if !pod.permitted[to] {
            return false;
        }
        let partner = exchange.partner.map(|partner| self.pods[partner].group);
        let leaving = std::iter::once((pod.group, from)).chain(partner.map(|group| (group, to)));
        leaving.clone().for_each(|(group, node)| layout.remove(problem, group, node));
        let is_legal = layout.keeps_apart(problem, pod.group, to)
            && partner.is_none_or(|group| layout.keeps_apart(problem, group, from));
        leaving.for_each(|(group, node)| layout.add(problem, group, node));
        is_legal
    }
}

fn minus(a: PerResource, b: PerResource) -> PerResource {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}
