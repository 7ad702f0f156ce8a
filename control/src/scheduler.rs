//! Where replicas go: the local scheduler picks a node, the global one a cluster.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu_cores: f64,
    pub memory_bytes: f64,
}

/// A node as the local scheduler sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeLoad {
    pub capacity: Resources,
    pub max_replicas: Option<u32>,
    /// What the replicas placed on it have asked for.
    pub reserved: Resources,
    /// What it measures, other work included; zero where unknown.
    pub used: Resources,
    pub replicas: u32,
}

impl NodeLoad {
    /// How many more replicas that each ask for `request` fit.
    pub fn room_for(&self, request: Resources) -> u32 {
        let fitting =
            |free: f64, each: f64| if each > 0.0 { (free / each + 1e-9) as u32 } else { u32::MAX };
        fitting(self.capacity.cpu_cores - self.reserved.cpu_cores, request.cpu_cores)
            .min(fitting(
                self.capacity.memory_bytes - self.reserved.memory_bytes,
                request.memory_bytes,
            ))
            .min(self.max_replicas.map_or(u32::MAX, |most| most.saturating_sub(self.replicas)))
    }

    /// Adds replicas that each ask for `request`, or with a negative count removes them.
    pub fn reserve(&mut self, request: Resources, count: i32) {
        self.reserved.cpu_cores += request.cpu_cores * f64::from(count);
        self.reserved.memory_bytes += request.memory_bytes * f64::from(count);
        self.replicas = self.replicas.saturating_add_signed(count);
    }

    /// Higher for a node with more free CPU and memory.
    fn score(&self) -> f64 {
        let free_share =
            |capacity: f64, reserved: f64, used: f64| 1.0 - reserved.max(used) / capacity.max(1e-9);
        let cpu = free_share(self.capacity.cpu_cores, self.reserved.cpu_cores, self.used.cpu_cores);
        let memory = free_share(
            self.capacity.memory_bytes,
            self.reserved.memory_bytes,
            self.used.memory_bytes,
        );
        // Replicas that ask for nothing and have not yet been measured still have to spread.
        (cpu + memory) / 2.0 - 0.1 * f64::from(self.replicas) / self.capacity.cpu_cores.max(1.0)
    }
}

/// The node for one more replica: of those with room, the one with the most free.
pub fn pick_node<K>(
    nodes: impl IntoIterator<Item = (K, NodeLoad)>,
    request: Resources,
) -> Option<K> {
    let fitting = nodes.into_iter().filter(|node| node.1.room_for(request) > 0);
    fitting.min_by(|a, b| b.1.score().total_cmp(&a.1.score())).map(|node| node.0)
}

/// Of the nodes that run a service, the one to take a replica from: the fullest.
pub fn pick_node_to_relieve<K>(nodes: impl IntoIterator<Item = (K, NodeLoad)>) -> Option<K> {
    nodes.into_iter().min_by(|a, b| a.1.score().total_cmp(&b.1.score())).map(|node| node.0)
}

/// Another cluster that could take overflow.
pub struct Host<K> {
    pub cluster: K,
    pub round_trip_s: f64,
    pub room: u32,
}

/// Spreads the replicas that their own cluster has no room for, nearest cluster first.
pub fn spread_overflow<K>(mut overflow: u32, mut hosts: Vec<Host<K>>) -> Vec<(K, u32)> {
    hosts.sort_by(|a, b| a.round_trip_s.total_cmp(&b.round_trip_s));
    let shares = hosts.into_iter().map(|host| {
        let taken = overflow.min(host.room);
        overflow -= taken;
        (host.cluster, taken)
    });
    shares.filter(|share| share.1 > 0).collect()
}

/// How many replicas to keep elsewhere. Load comes home only as replicas here become ready.
pub fn overflow(desired: u32, placed_here: u32, ready_here: u32, elsewhere_now: u32) -> u32 {
    desired.saturating_sub(placed_here).max(elsewhere_now.min(desired.saturating_sub(ready_here)))
}
