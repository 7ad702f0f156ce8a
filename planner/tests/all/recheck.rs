//! Random small cases, judged by a checker and an exhaustive search that share no code with
//! the planner.

use rand::prelude::*;
use serde_json::Value;

use crate::{avoiding, deployment, plan};

const CASES: u64 = 250;
const OBJECTIVES: [&str; 6] = [
    "fewest-nodes",
    "least-cost",
    "least-idle-cpu",
    "least-idle-memory",
    "most-idle-cpu",
    "most-idle-both",
];

struct RandomNode {
    /// Cores and GiB.
    size: [u64; 2],
    zone: usize,
    cost: u64,
    is_tainted: bool,
}

struct RandomWorkload {
    size: [u64; 2],
    replicas: u32,
    zone: Option<usize>,
    tolerates: bool,
    /// Another workload or itself, and whether by zone rather than by node.
    avoids: Option<(usize, bool)>,
}

struct RandomCase {
    nodes: Vec<RandomNode>,
    workloads: Vec<RandomWorkload>,
    objective: &'static str,
    prefers_first_zone: bool,
}

/// A workload's index and a node's.
type PlacedPod = (usize, usize);

impl RandomCase {
    fn random(rng: &mut SmallRng) -> Self {
        let node = |_| RandomNode {
            size: [rng.random_range(4..14), rng.random_range(4..14)],
            zone: rng.random_range(0..2),
            cost: rng.random_range(0..9),
            is_tainted: rng.random_bool(0.15),
        };
        let nodes = (0..4).map(node).collect();
        let workload = |_| RandomWorkload {
            size: [rng.random_range(0..7), rng.random_range(1..7)],
            replicas: rng.random_range(1..3),
            zone: rng.random_bool(0.2).then(|| rng.random_range(0..2)),
            tolerates: rng.random(),
            avoids: rng.random_bool(0.25).then(|| (rng.random_range(0..4), rng.random_bool(0.3))),
        };
        let workloads = (0..4).map(workload).collect();
        let objective = OBJECTIVES.choose(rng).unwrap();
        Self { nodes, workloads, objective, prefers_first_zone: rng.random_bool(0.3) }
    }

    fn plan(&self, solver: &str) -> Value {
        let mut nodes = String::from("resources:\n");
        for (index, RandomNode { size: [cpu, gib], zone, cost, is_tainted }) in
            self.nodes.iter().enumerate()
        {
            let taints = if *is_tainted { "'t:NoSchedule'" } else { "" };
            nodes += &format!(
                "- {{name: n{index}, cpu: {cpu}, memory: {gib}Gi, cost: {cost}, \
                 labels: {{zone: z{zone}}}, taints: [{taints}]}}\n"
            );
        }
        let mut app = String::new();
        for (index, each) in self.workloads.iter().enumerate() {
            let rules = [
                each.zone.map(|zone| format!("nodeSelector: {{zone: z{zone}}},")),
                each.tolerates.then(|| "tolerations: [{key: t}],".into()),
                each.avoids.map(|(other, by_zone)| {
                    avoiding(
                        &format!("w{other}"),
                        if by_zone { "zone" } else { "kubernetes.io/hostname" },
                    )
                }),
            ];
            let rules: String = rules.into_iter().flatten().collect();
            let requests = format!("cpu: {}, memory: {}Gi", each.size[0], each.size[1]);
            app += &deployment(&format!("w{index}"), each.replicas, &requests, &rules);
        }
        let preferred = format!("zone=z{}", self.nodes[0].zone);
        let mut flags =
            vec!["--solver", solver, "--objective", self.objective, "--time-limit", "5m"];
        if self.prefers_first_zone {
            flags.extend(["--prefer", &preferred]);
        }
        plan(&app, &nodes, &flags)
    }

    fn load(&self, pods: &[PlacedPod], node: usize, resource: usize) -> u64 {
        pods.iter()
            .filter(|pod| pod.1 == node)
            .map(|pod| self.workloads[pod.0].size[resource])
            .sum()
    }

    fn is_valid(&self, pods: &[PlacedPod]) -> bool {
        pods.iter().enumerate().all(|(index, &(w, n))| {
            let (workload, node) = (&self.workloads[w], &self.nodes[n]);
            let is_too_near = |(other, &(other_w, other_n)): (usize, &PlacedPod)| {
                workload.avoids.is_some_and(|(avoided, by_zone)| {
                    let is_near =
                        other_n == n || (by_zone && self.nodes[other_n].zone == node.zone);
                    other != index && other_w == avoided && is_near
                })
            };
            (0..2).all(|resource| self.load(pods, n, resource) <= node.size[resource])
                && workload.zone.is_none_or(|zone| zone == node.zone)
                && (workload.tolerates || !node.is_tainted)
                && !pods.iter().enumerate().any(is_too_near)
        })
    }

    fn score(&self, pods: &[PlacedPod]) -> (usize, u64) {
        let used =
            || self.nodes.iter().enumerate().filter(|(n, _)| pods.iter().any(|pod| pod.1 == *n));
        let idle = |r: usize| used().map(|(n, node)| node.size[r] - self.load(pods, n, r)).sum();
        let peak = |r: usize| {
            used()
                .map(|(n, node)| (1000 * self.load(pods, n, r)).div_ceil(node.size[r]))
                .max()
                .unwrap()
        };
        let value = match self.objective {
            "fewest-nodes" => used().count() as u64,
            "least-cost" => used().map(|(_, node)| node.cost).sum(),
            "least-idle-cpu" => idle(0),
            "least-idle-memory" => idle(1),
            "most-idle-cpu" => peak(0),
            _ => peak(0).max(peak(1)),
        };
        let is_astray = |pod: &&PlacedPod| self.nodes[pod.1].zone != self.nodes[0].zone;
        (if self.prefers_first_zone { pods.iter().filter(is_astray).count() } else { 0 }, value)
    }

    fn best(&self, waiting: &[usize], pods: &[PlacedPod]) -> Option<(usize, u64)> {
        let Some((&next, rest)) = waiting.split_first() else { return Some(self.score(pods)) };
        let options = (0..self.nodes.len()).map(|node| [pods, &[(next, node)]].concat());
        options.filter(|pods| self.is_valid(pods)).filter_map(|pods| self.best(rest, &pods)).min()
    }
}

fn pods_of(plan: &Value) -> Vec<PlacedPod> {
    let index = |name: &Value| name.as_str().unwrap()[1..].parse().unwrap();
    let placements = plan["placements"].as_array().unwrap().iter();
    let pods = placements.flat_map(|each| {
        let replicas = each["replicas"].as_u64().unwrap() as usize;
        vec![(index(&each["workload"]), index(&each["node"])); replicas]
    });
    pods.collect()
}

#[test]
fn plans_are_valid_and_every_claim_of_proof_is_true() {
    let (mut impossible, mut beyond_greedy) = (0, 0);
    for seed in 0..CASES {
        let case = RandomCase::random(&mut SmallRng::seed_from_u64(seed));
        let replicas =
            case.workloads.iter().enumerate().map(|(w, each)| vec![w; each.replicas as usize]);
        let wanted: Vec<usize> = replicas.flatten().collect();
        let best = case.best(&wanted, &[]);
        impossible += u64::from(best.is_none());
        for solver in ["exact", "greedy", "greedy-memory"] {
            let plan = case.plan(solver);
            let (pods, status) = (pods_of(&plan), plan["status"].as_str().unwrap());
            assert!(case.is_valid(&pods), "seed {seed}, {solver}: {plan}");
            let is_complete = pods.iter().map(|pod| pod.0).eq(wanted.iter().copied());
            let score = is_complete.then(|| case.score(&pods));
            let is_true = match (solver, status) {
                (_, "infeasible") => best.is_none(),
                (_, "optimal") => is_complete && score == best,
                ("exact", _) => false,
                _ => is_complete == (status == "feasible"),
            };
            assert!(is_true, "seed {seed}, {solver}: {status} at {score:?}, the best is {best:?}");
            beyond_greedy += u64::from(solver == "greedy" && score != best);
        }
    }
    assert!(impossible.min(beyond_greedy) > CASES / 10, "too easy: {impossible}, {beyond_greedy}");
}
