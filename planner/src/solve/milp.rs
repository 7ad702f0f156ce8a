//! The whole problem as a mixed-integer programme, solved by `microlp`.

use std::time::Duration;

use microlp::{
    ComparisonOp, OptimizationDirection, SolutionStatus, SolveOptions, SolveOutcome,
    TerminationReason, Variable,
};

use super::objective::{Criterion, FULL};
use super::problem::{DIMENSIONS, Problem};
use super::{PodLayout, Stop};

/// The solver is resumed in slices this long, so that Ctrl-C is noticed.
pub(super) const SLICE: Duration = Duration::from_millis(100);
/// Past this many variables the solver does not get through its first relaxation in useful time.
const MAX_VARIABLES: usize = 20_000;
/// Up to this many, a proof is likely enough to pay for extra rows and extra time.
const SMALL_VARIABLES: usize = 600;

type LinearTerms = Vec<(Variable, f64)>;

#[derive(Default)]
pub(super) struct MilpResult {
    pub layout: Option<PodLayout>,
    /// Proved: within the limits there is nothing better than `layout`, or nothing at all.
    pub is_final: bool,
}

pub(super) fn is_small(problem: &Problem) -> bool {
    variables(problem) <= SMALL_VARIABLES
}

fn variables(problem: &Problem) -> usize {
    problem.groups.iter().flat_map(|group| &group.allowed).filter(|&&allowed| allowed).count()
}

/// Finds a plan whose first criteria are at most `limits`, minimising the last of them.
pub(super) fn search(problem: &Problem, limits: &[u64], stop: Stop) -> MilpResult {
    if variables(problem) > MAX_VARIABLES || stop.is_due() {
        return MilpResult::default();
    }
    // Conflicts tend to lie among a few awkward pods. With the others divisible, the solver does
    // not lose itself in their countless arrangements before it finds the conflict.
    let awkward = by_awkwardness(problem);
    for whole in [awkward.len() / 8, awkward.len() / 3] {
        let relaxed = Model::new(problem, limits, &awkward[..whole]).programme;
        match run(&relaxed, stop.within(stop.remaining() / 2)) {
            Err(microlp::Error::Infeasible) => return MilpResult { layout: None, is_final: true },
            _ if stop.is_due() => return MilpResult::default(),
            _ => {}
        }
    }
    let model = Model::new(problem, limits, &awkward);
    let solution = match run(&model.programme, stop) {
        Ok(SolveOutcome::Solution(solution)) => solution,
        Err(microlp::Error::Infeasible) => return MilpResult { layout: None, is_final: true },
        // Out of time, or a numerical failure: neither proves anything.
        Ok(SolveOutcome::Interrupted(_)) | Err(_) => return MilpResult::default(),
    };
    let pods = model.counts.iter().enumerate().flat_map(|(group, row)| {
        let counts = row.iter().enumerate().filter_map(|(node, count)| Some((node, (*count)?)));
        let solution = &solution;
        counts.flat_map(move |(node, count)| {
            std::iter::repeat_n((group, node), solution.var_value(count).round() as usize)
        })
    });
    // The solver works in floating point, so its answer is checked again in whole numbers.
    let layout = PodLayout::checked(problem, pods).filter(|layout| {
        problem.score(layout).iter().zip(limits).all(|(value, limit)| value <= limit)
    });
    MilpResult {
        is_final: layout.is_some() && solution.status() == SolutionStatus::Optimal,
        layout,
    }
}

/// Groups in order of how few of their pods the whole fleet could hold.
fn by_awkwardness(problem: &Problem) -> Vec<usize> {
    let mut order: Vec<usize> = (0..problem.groups.len()).collect();
    order.sort_by_cached_key(|&index| {
        let group = &problem.groups[index];
        let allowed = problem.nodes().filter(|&node| group.allowed[node]);
        let places: u64 = allowed.map(|node| group.fitting(problem.capacity[node])).sum();
        (group.replicas == 0, group.rules.is_empty(), places)
    });
    order
}

pub(super) fn run(
    programme: &microlp::Problem,
    stop: Stop,
) -> Result<SolveOutcome, microlp::Error> {
    let mut options = SolveOptions::default();
    options.time_limit = Some(stop.remaining().min(SLICE));
    let mut outcome = programme.solve_with(options)?;
    while outcome.termination_reason() == TerminationReason::TimeLimit && !stop.is_due() {
        outcome = outcome.resume()?;
    }
    Ok(outcome)
}

/// The most pods of a group that a node could hold.
pub(super) fn most_pods(problem: &Problem, index: usize, node: usize) -> u32 {
    let group = &problem.groups[index];
    let own = group.rules.iter().filter(|rule| rule.other == index);
    let binding = own.filter(|rule| !problem.topologies[rule.topology].around(node).is_empty());
    let fitting = if group.allowed[node] { group.fitting(problem.capacity[node]) } else { 0 };
    binding.map(|rule| rule.limit).fold(fitting.min(group.replicas.into()) as u32, u32::min)
}

struct Model<'a> {
    problem: &'a Problem,
    programme: microlp::Problem,
    /// Pods of each group on each node; `None` where there can be none.
    counts: Vec<Vec<Option<Variable>>>,
    used: Vec<Variable>,
}

impl<'a> Model<'a> {
    /// Groups that are not listed in `whole` may be split into fractions of a pod.
    fn new(problem: &'a Problem, limits: &[u64], whole: &[usize]) -> Self {
        let mut programme = microlp::Problem::new(OptimizationDirection::Minimize);
        let mut counts = vec![Vec::new(); problem.groups.len()];
        for (group, row) in counts.iter_mut().enumerate() {
            let is_whole = whole.contains(&group);
            row.extend(problem.nodes().map(|node| {
                let most = f64::from(most_pods(problem, group, node));
                (most > 0.0).then(|| match is_whole {
                    true => programme.add_integer_var(0.0, (0.0, most)),
                    false => programme.add_var(0.0, (0.0, most)),
                })
            }));
        }
        let used = problem.nodes().map(|_| programme.add_binary_var(0.0)).collect();
        let mut model = Self { problem, programme, counts, used };
        model.place_every_pod();
        model.respect_capacity();
        model.keep_apart();
        for (index, (criterion, &limit)) in problem.criteria.iter().zip(limits).enumerate() {
            model.limit(criterion, limit, index + 1 == limits.len());
        }
        model
    }

    fn at_most_zero(&mut self, mut row: LinearTerms, less: Variable, times: f64) {
        row.push((less, -times));
        self.programme.add_constraint(row, ComparisonOp::Le, 0.0);
    }

    fn pods_in(&self, group: usize, nodes: impl IntoIterator<Item = usize>) -> LinearTerms {
        nodes.into_iter().filter_map(|node| Some((self.counts[group][node]?, 1.0))).collect()
    }

    /// A node's load, in thousandths of its capacity.
    fn load(&self, node: usize, dimension: usize) -> LinearTerms {
        let scale = FULL as f64 / self.problem.capacity[node][dimension].max(1) as f64;
        let terms = self.problem.groups.iter().zip(&self.counts).filter_map(|(group, row)| {
            let demand = group.demand[dimension];
            row[node].filter(|_| demand > 0).map(|count| (count, demand as f64 * scale))
        });
        terms.collect()
    }

    fn place_every_pod(&mut self) {
        for (index, group) in self.problem.groups.iter().enumerate() {
            let pods = self.pods_in(index, self.problem.nodes());
            self.programme.add_constraint(pods, ComparisonOp::Eq, group.replicas.into());
        }
    }

    fn respect_capacity(&mut self) {
        let links_each_group = is_small(self.problem);
        for node in self.problem.nodes() {
            for dimension in 0..DIMENSIONS {
                let highest = self.problem.highest_loads()[node][dimension] as f64;
                let share = highest / self.problem.capacity[node][dimension].max(1) as f64;
                self.at_most_zero(self.load(node, dimension), self.used[node], share * FULL as f64);
            }
            for group in (0..self.counts.len()).filter(|_| links_each_group) {
                let most = most_pods(self.problem, group, node).into();
                self.at_most_zero(self.pods_in(group, [node]), self.used[node], most);
            }
        }
    }

    fn keep_apart(&mut self) {
        let groups = &self.problem.groups;
        for (index, group) in groups.iter().enumerate() {
            for rule in group.rules.iter().filter(|rule| rule.other <= index) {
                for domain in &self.problem.topologies[rule.topology].domains {
                    let own = self.pods_in(index, domain.iter().copied());
                    if rule.other == index {
                        self.programme.add_constraint(own, ComparisonOp::Le, rule.limit.into());
                        continue;
                    }
                    let mut theirs = self.pods_in(rule.other, domain.iter().copied());
                    let their_replicas = f64::from(groups[rule.other].replicas);
                    let is_ours = self.programme.add_binary_var(0.0);
                    self.at_most_zero(own, is_ours, group.replicas.into());
                    theirs.push((is_ours, their_replicas));
                    self.programme.add_constraint(theirs, ComparisonOp::Le, their_replicas);
                }
            }
        }
    }

    fn limit(&mut self, criterion: &Criterion, limit: u64, minimise: bool) {
        let value = self.programme.add_integer_var(minimise.into(), (0.0, limit as f64));
        let nodes = self.problem.nodes();
        let rows: Vec<LinearTerms> = match criterion {
            Criterion::Penalty(penalty) => {
                let cells = self.counts.iter().flatten().zip(penalty.iter().flatten());
                vec![cells.filter_map(|(count, &each)| Some(((*count)?, each.into()))).collect()]
            }
            Criterion::NodeWeight(weights) => {
                vec![nodes.map(|node| (self.used[node], weights[node] as f64)).collect()]
            }
            Criterion::Peak(dimensions) => {
                let cells = nodes.flat_map(|node| dimensions.iter().map(move |&d| (node, d)));
                cells.map(|(node, dimension)| self.load(node, dimension)).collect()
            }
        };
        for row in rows {
            self.at_most_zero(row, value, 1.0);
        }
    }
}
