//! The services and autoscalers that ought to be heard, and are not.

use std::collections::{BTreeMap, BTreeSet};

use common::Name;

use super::CoordinatorState;
use crate::{
    key::ServiceKey,
    view::{AbsentService, Health, STALE_AFTER_S},
};

impl CoordinatorState {
    /// Those that an autoscaler lists and, where none does, those that an earlier run stored.
    pub(crate) fn absent_services(&self, now_s: f64) -> Vec<AbsentService> {
        let rosters: BTreeMap<_, _> = self.clusters.rosters(now_s).collect();
        let mut absent = BTreeMap::new();
        let mut note = |cluster: &Name, service: &Name, health: &dyn Fn() -> Health| {
            let key = ServiceKey { cluster: cluster.clone(), service: service.clone() };
            if !self.services.contains_key(&key) && self.shard.owns(service) {
                absent.insert(key, health());
            }
        };
        for (cluster, roster) in &rosters {
            for service in &roster.scaled {
                note(cluster, service, &Health::undecided);
            }
            for service in &roster.unscaled {
                note(cluster, service, &Health::not_scaled);
            }
        }
        if let Some(files) = &self.files {
            files.tuning.read(|all| {
                for (cluster, stored) in all.iter().filter(|(name, _)| !rosters.contains_key(name))
                {
                    for (service, _) in stored.iter().filter(|(_, stored)| !stored.is_removed) {
                        note(cluster, service, &|| Health::unheard(cluster));
                    }
                }
            });
        }
        let view =
            |(ServiceKey { cluster, service }, health)| AbsentService { cluster, service, health };
        absent.into_iter().map(view).collect()
    }

    /// A sentence for each cluster that has, or had, an autoscaler and hears none now.
    pub(crate) fn silent_autoscalers(&self, now_s: f64, absent: &[AbsentService]) -> Vec<String> {
        let statuses =
            self.clusters.statuses(now_s).map(|(age_s, status)| (age_s, &status.cluster));
        let decisions =
            self.services.iter().map(|(key, service)| (now_s - service.heard_s, &key.cluster));
        // What has not been heard at all has been silent since our start.
        let stored = absent.iter().map(|service| (now_s, &service.cluster));
        let (silent, heard): (Vec<_>, Vec<_>) =
            statuses.chain(decisions).chain(stored).partition(|(age_s, _)| *age_s > STALE_AFTER_S);
        let [silent, heard] = [silent, heard]
            .map(|all| all.into_iter().map(|(_, cluster)| cluster).collect::<BTreeSet<_>>());
        let sentence = |cluster| {
            format!(
                "The autoscaler of cluster {cluster} is silent, so nothing there is scaled or seen. \
                 Check that it runs and reaches the bus."
            )
        };
        silent.difference(&heard).map(sentence).collect()
    }
}
