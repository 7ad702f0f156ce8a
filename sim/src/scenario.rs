//! Several services on several clusters, under the live controllers, tuners and schedulers.
//!
//! Clusters, nodes and services refer to each other by their positions in the [`Scenario`].

mod agents;
mod deployment;
mod event_loop;
mod routes;
mod schedulers;

use common::{Name, service_time::ServiceTime, spec::ServiceSpec};
use control::scheduler::{NodeLoad, Resources};
use serde::Serialize;

// The released names.
pub use self::{
    ScenarioLink as Link, ScenarioNode as Node, ScenarioOutcome as Outcome,
    ScenarioService as Service,
};
use crate::{Measures, Traffic, pool::ReplicaModel};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub duration_s: f64,
    pub clusters: Vec<Name>,
    pub nodes: Vec<ScenarioNode>,
    pub links: Vec<ScenarioLink>,
    pub services: Vec<ScenarioService>,
}

#[derive(Clone, Debug)]
pub struct ScenarioNode {
    pub name: Name,
    pub cluster: usize,
    pub load: NodeLoad,
}

#[derive(Clone, Copy, Debug)]
pub struct ScenarioLink {
    pub between: [usize; 2],
    pub round_trip_s: f64,
}

/// It has one controller in each cluster that it is placed in or, without a placement, is asked in.
#[derive(Clone, Debug)]
pub struct ScenarioService {
    pub name: Name,
    pub spec: ServiceSpec,
    pub replica: ReplicaModel,
    pub service_time: ServiceTime,
    pub initial: u32,
    pub request: Resources,
    /// Replicas at the start, by node.
    pub placement: Vec<(usize, u32)>,
    /// Services that each request goes on to, one after the other, once it has left its slot here.
    pub calls: Vec<usize>,
    /// By the cluster where it enters.
    pub traffic: Vec<(usize, Traffic)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ScenarioOutcome {
    /// For each service that has traffic, what its clients saw, and the replicas of all that it calls.
    pub end_to_end: Vec<EntryOutcome>,
    pub deployments: Vec<DeploymentOutcome>,
}

#[derive(Clone, Debug, Serialize)]
pub struct EntryOutcome {
    pub service: Name,
    pub requests: u64,
    #[serde(flatten)]
    pub measures: Measures,
}

/// One service's own part of the time, for the requests of one cluster.
#[derive(Clone, Debug, Serialize)]
pub struct DeploymentOutcome {
    pub service: Name,
    pub cluster: Name,
    pub requests: u64,
    #[serde(flatten)]
    pub measures: Measures,
    /// The part of `mean_replicas` that ran in other clusters.
    pub mean_elsewhere: f64,
    /// Replicas that were wanted and fitted nowhere.
    pub mean_unplaced: f64,
}

impl Scenario {
    /// `on_second` is for showing progress. An error names what cannot be set up.
    pub fn run(&self, seed: u64, on_second: &mut dyn FnMut()) -> Result<ScenarioOutcome, String> {
        Ok(event_loop::EventLoop::new(self, seed)?.run(on_second))
    }

    /// `None` if the clusters are not linked.
    fn round_trip_s(&self, from: usize, to: usize) -> Option<f64> {
        let link =
            self.links.iter().find(|link| link.between == [from, to] || link.between == [to, from]);
        (from == to).then_some(0.0).or(link.map(|link| link.round_trip_s))
    }
}
