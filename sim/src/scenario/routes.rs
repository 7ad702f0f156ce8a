//! Which deployments there are, and which of them each source's requests pass.

use super::Scenario;

const MAX_HOPS: usize = 200;
const MAX_DEPLOYMENTS: usize = 5_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Hop {
    pub(super) deployment: usize,
    /// What the network adds: the service's own share, and the way to another cluster and back.
    pub(super) network_s: f64,
}

pub(super) struct Routes {
    /// Each deployment's service and cluster.
    pub(super) deployments: Vec<(usize, usize)>,
    /// For each service's each traffic, in the scenario's order.
    pub(super) hops: Vec<Vec<Hop>>,
}

impl Routes {
    pub(super) fn new(scenario: &Scenario) -> Result<Self, String> {
        let mut routes = Self { deployments: Vec::new(), hops: Vec::new() };
        for (index, service) in scenario.services.iter().enumerate() {
            for (node, _) in &service.placement {
                routes.deployment(index, scenario.nodes[*node].cluster)?;
            }
        }
        for (index, service) in scenario.services.iter().enumerate() {
            for (cluster, _) in &service.traffic {
                let mut hops = Vec::new();
                routes.follow(scenario, index, *cluster, &mut Vec::new(), &mut hops)?;
                routes.hops.push(hops);
            }
        }
        let is_unused =
            |index: &usize| routes.deployments.iter().all(|deployment| deployment.0 != *index);
        match (0..scenario.services.len()).find(is_unused) {
            Some(index) => Err(format!(
                "the service {} has no traffic, no caller and no placement",
                scenario.services[index].name
            )),
            None => Ok(routes),
        }
    }

    fn deployment(&mut self, service: usize, cluster: usize) -> Result<usize, String> {
        if let Some(index) = self.deployments.iter().position(|known| *known == (service, cluster))
        {
            return Ok(index);
        } else if self.deployments.len() >= MAX_DEPLOYMENTS {
            return Err(format!(
                "more than the limit of {MAX_DEPLOYMENTS} pairs of service and cluster"
            ));
        }
        self.deployments.push((service, cluster));
        Ok(self.deployments.len() - 1)
    }

    fn follow(
        &mut self,
        scenario: &Scenario,
        index: usize,
        from: usize,
        callers: &mut Vec<usize>,
        hops: &mut Vec<Hop>,
    ) -> Result<(), String> {
        let service = &scenario.services[index];
        if callers.contains(&index) {
            return Err(format!(
                "the service {} calls itself, directly or through others",
                service.name
            ));
        } else if hops.len() >= MAX_HOPS {
            return Err(format!("one request makes more than the limit of {MAX_HOPS} calls"));
        }
        let placed_in = service.placement.iter().map(|(node, _)| scenario.nodes[*node].cluster);
        let homes = placed_in.chain(service.placement.is_empty().then_some(from));
        let reachable = homes.filter_map(|home| Some((home, scenario.round_trip_s(from, home)?)));
        let (home, round_trip_s) = reachable.min_by(|a, b| a.1.total_cmp(&b.1).then((b.0 == from).cmp(&(a.0 == from)))).ok_or_else(|| {
            format!("the service {} is not placed in the cluster {} or in one linked to it: add a [[link]]", service.name, scenario.clusters[from])
        })?;
        hops.push(Hop {
            deployment: self.deployment(index, home)?,
            network_s: round_trip_s + service.spec.network_s,
        });
        callers.push(index);
        service
            .calls
            .iter()
            .try_for_each(|called| self.follow(scenario, *called, home, callers, hops))?;
        callers.pop();
        Ok(())
    }
}
