//! How many pods of each group are on each node.

use super::problem::{Amount, DIMENSIONS, Problem};

#[derive(Clone, Debug, Default)]
pub(crate) struct PodLayout {
    /// Indexed by group, then node.
    counts: Vec<Vec<u32>>,
    load: Vec<Amount>,
}

impl PodLayout {
    pub(super) fn empty(problem: &Problem) -> Self {
        let nodes = problem.capacity.len();
        Self {
            counts: vec![vec![0; nodes]; problem.groups.len()],
            load: vec![Amount::default(); nodes],
        }
    }

    /// Builds a layout from each pod's group and node, if it is complete and breaks no rule.
    pub(super) fn checked(
        problem: &Problem,
        pods: impl IntoIterator<Item = (usize, usize)>,
    ) -> Option<Self> {
        let mut layout = Self::empty(problem);
        for (group, node) in pods {
            layout.accepts(problem, group, node).then(|| layout.add(problem, group, node))?;
        }
        layout.is_complete(problem).then_some(layout)
    }

    pub fn count(&self, group: usize, node: usize) -> u32 {
        self.counts[group][node]
    }

    pub fn placed(&self, group: usize) -> u32 {
        self.counts[group].iter().sum()
    }

    /// Group, node and count, wherever the count is not zero.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, u32)> {
        self.counts.iter().enumerate().flat_map(|(group, row)| {
            let cells = row.iter().enumerate().filter(|(_, count)| **count > 0);
            cells.map(move |(node, &count)| (group, node, count))
        })
    }

    pub fn load(&self, node: usize) -> Amount {
        self.load[node]
    }

    pub fn is_used(&self, node: usize) -> bool {
        self.load[node] != Amount::default()
    }

    pub fn nodes_used(&self) -> usize {
        (0..self.load.len()).filter(|&node| self.is_used(node)).count()
    }

    pub(super) fn is_complete(&self, problem: &Problem) -> bool {
        problem.groups.iter().enumerate().all(|(index, group)| self.placed(index) == group.replicas)
    }

    pub(super) fn room(&self, problem: &Problem, node: usize) -> Amount {
        std::array::from_fn(|d| problem.capacity[node][d].saturating_sub(self.load[node][d]))
    }

    pub(super) fn accepts(&self, problem: &Problem, group: usize, node: usize) -> bool {
        problem.groups[group].allowed[node]
            && self.has_room(problem, group, node)
            && self.keeps_apart(problem, group, node)
    }

    pub fn has_room(&self, problem: &Problem, group: usize, node: usize) -> bool {
        let room = self.room(problem, node);
        (0..DIMENSIONS).all(|d| problem.groups[group].demand[d] <= room[d])
    }

    /// Whether one more pod of `group` on `node` would respect every separation rule.
    pub(super) fn keeps_apart(&self, problem: &Problem, group: usize, node: usize) -> bool {
        problem.groups[group].rules.iter().all(|rule| {
            let domain = problem.topologies[rule.topology].around(node);
            domain.iter().map(|&near| self.counts[rule.other][near]).sum::<u32>() < rule.limit
        })
    }

    pub(super) fn add(&mut self, problem: &Problem, group: usize, node: usize) {
        self.counts[group][node] += 1;
        for (load, demand) in self.load[node].iter_mut().zip(problem.groups[group].demand) {
            *load += demand;
        }
    }

    pub(super) fn remove(&mut self, problem: &Problem, group: usize, node: usize) {
        self.counts[group][node] -= 1;
        for (load, demand) in self.load[node].iter_mut().zip(problem.groups[group].demand) {
            *load -= demand;
        }
    }
}
