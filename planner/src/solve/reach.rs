//! How full whole pods can make each node. A node with much memory and few cores runs out of
//! cores first, and bounds that count all its memory are too weak to prove anything.

use super::milp::most_pods;
use super::objective::gcd;
use super::problem::{Amount, CPU, MEMORY, Problem};

/// Table cells to fill over all nodes: a few tenths of a second at most.
const MAX_CELLS: u64 = 100_000_000;
const MAX_TABLE: u64 = 1_000_000;

/// For each node, a load that no plan exceeds.
pub(super) fn highest_loads(problem: &Problem) -> Vec<Amount> {
    let cells = MAX_CELLS / problem.capacity.len() as u64;
    let highest = |node| knapsack(problem, node, cells).unwrap_or(problem.capacity[node]);
    problem.nodes().map(highest).collect()
}

/// `None` if it would take more than `cells` steps.
fn knapsack(problem: &Problem, node: usize, cells: u64) -> Option<Amount> {
    let capacity = problem.capacity[node];
    let pods = problem.groups.iter().enumerate().flat_map(|(index, group)| {
        std::iter::repeat_n(group.demand, most_pods(problem, index, node) as usize)
    });
    let pods: Vec<Amount> = pods.collect();
    let unit = pods.iter().map(|pod| pod[CPU].into()).fold(0, gcd).max(1) as u64;
    let size = capacity[CPU] / unit + 1;
    if size > MAX_TABLE || size * pods.len() as u64 > cells {
        return None;
    }
    // The least and the most memory of the sets of pods with each exact sum of CPU.
    let mut memory: Vec<Option<(u64, u64)>> = vec![None; size as usize];
    memory[0] = Some((0, 0));
    for pod in pods {
        let cpu = (pod[CPU] / unit) as usize;
        for sum in (cpu..memory.len()).rev() {
            let Some((least, most)) = memory[sum - cpu] else { continue };
            let (least, most) = (least + pod[MEMORY], most + pod[MEMORY]);
            if least <= capacity[MEMORY] {
                let known = memory[sum].unwrap_or((least, most));
                memory[sum] = Some((least.min(known.0), most.max(known.1)));
            }
        }
    }
    let mut highest = capacity;
    highest[CPU] = memory.iter().rposition(Option::is_some)? as u64 * unit;
    highest[MEMORY] = memory.iter().flatten().map(|&(_, most)| most).max()?.min(capacity[MEMORY]);
    Some(highest)
}
