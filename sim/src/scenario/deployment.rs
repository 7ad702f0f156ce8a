//! One service as one cluster's gateway and autoscaler see it.

use common::spec::{Policy, ServiceSpec};
use twin::{
    Gateway, Measures, Rng, Sampler, Scorekeeper,
    pool::{Finished, Pool, Request},
    seeded,
};

use super::{DeploymentOutcome, Scenario, ScenarioService};
use crate::pilot::{Pilot, reads_latencies, starting_count};

pub(super) struct Deployment<'a> {
    pub(super) service: &'a ScenarioService,
    pub(super) service_index: usize,
    pub(super) cluster: usize,
    pub(super) pool: Pool,
    gateway: Gateway,
    pub(super) desired: u32,
    /// The replicas that ran in other clusters during the last second.
    pub(super) elsewhere: u32,
    pilot: Pilot,
    sampler: Sampler,
    work_rng: Rng,
    score: Scorekeeper,
    peak_replicas: u32,
    replica_s: f64,
    elsewhere_s: f64,
    unplaced_s: f64,
}

/// A fixed count is shared among the clusters as the placement is, so that a plan runs as planned.
fn spec_and_count(
    scenario: &Scenario,
    service: &ScenarioService,
    cluster: usize,
) -> (ServiceSpec, u32) {
    let mut spec = service.spec.clone();
    let placed_before = |end: usize| -> u64 {
        let placed =
            service.placement.iter().filter(|(node, _)| scenario.nodes[*node].cluster < end);
        placed.map(|(_, count)| u64::from(*count)).sum()
    };
    let (before, through, total) =
        (placed_before(cluster), placed_before(cluster + 1), placed_before(usize::MAX));
    if let Policy::Fixed(count) = spec.policy {
        let share_of = |placed: u64| (u64::from(count) * placed).div_ceil(total) as u32;
        let here = if total > 0 { (share_of(through) - share_of(before)).max(1) } else { count };
        (spec.policy, spec.min_replicas, spec.max_replicas) = (Policy::Fixed(here), here, here);
    }
    let count =
        starting_count(&spec, if total > 0 { (through - before) as u32 } else { service.initial });
    (spec, count)
}

impl<'a> Deployment<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        (service_index, cluster): (usize, usize),
        seed: u64,
    ) -> Self {
        let service = &scenario.services[service_index];
        let (spec, desired) = spec_and_count(scenario, service, cluster);
        Self {
            service,
            service_index,
            cluster,
            pool: Pool::new(0.0, service.replica, spec.balancer, spec.timeout_s, seeded(seed, 2)),
            score: Scorekeeper::new(&spec),
            gateway: Gateway::new(0.0, &spec, reads_latencies(spec.policy)),
            desired,
            elsewhere: 0,
            pilot: Pilot::new(spec, desired, service.replica.slots, seed),
            sampler: Sampler::new(&service.service_time),
            work_rng: seeded(seed, 1),
            peak_replicas: 0,
            replica_s: 0.0,
            elsewhere_s: 0.0,
            unplaced_s: 0.0,
        }
    }

    pub(super) fn has_its_count(&self) -> bool {
        self.pool.counts().alive() == self.desired
    }

    pub(super) fn draw_work_s(&mut self) -> f64 {
        self.sampler.draw(&mut self.work_rng)
    }

    pub(super) fn count_arrival(&mut self, now_s: f64) {
        self.gateway.time_arrival(&Request { arrival_s: now_s, work_s: 0.0, tag: 0 });
        self.score.begin(now_s, 1);
    }

    pub(super) fn record(&mut self, finished: &Finished) {
        self.gateway.record(finished);
        self.score.end(
            finished.request.arrival_s,
            finished.latency_s + self.service.spec.network_s,
            finished.ok,
        );
    }

    /// After the traffic's end, windows are still judged, but nothing is decided or paid for.
    pub(super) fn close_second(&mut self, end_s: u64, last_s: u64) {
        let (report, target) = self.gateway.report(&mut self.pool);
        self.score.judge_ended_windows();
        if end_s <= last_s {
            self.peak_replicas = self.peak_replicas.max(target.counts.alive());
            self.replica_s = self.pool.integrals().replica_s;
            self.elsewhere_s += f64::from(self.elsewhere);
            self.unplaced_s += f64::from(self.desired.saturating_sub(target.counts.alive()));
        }
        if end_s < last_s {
            let (now_s, seen) = (report.stamp.uptime_s, control::Input::Report(Box::new(report)));
            self.desired =
                self.pilot.step(now_s, self.desired, Some(seen), target).0.verdict.replicas;
        }
    }

    pub(super) fn outcome(&self, scenario: &Scenario, duration_s: f64) -> DeploymentOutcome {
        let measures = Measures {
            mean_replicas: self.replica_s / duration_s,
            peak_replicas: self.peak_replicas,
            starts: self.pool.starts(),
            threshold_updates: self.pilot.threshold_updates,
            ..self.score.measures()
        };
        DeploymentOutcome {
            service: self.service.name.clone(),
            cluster: scenario.clusters[self.cluster].clone(),
            requests: measures.requests,
            measures,
            mean_elsewhere: self.elsewhere_s / duration_s,
            mean_unplaced: self.unplaced_s / duration_s,
        }
    }
}
