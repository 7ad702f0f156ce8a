use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use common::{config::ServiceConfig, message::Decision};

use super::*;
use crate::platform::ServiceReplicas;

/// A platform that claims the entries with a `cpu`, and notes when it attaches and detaches.
#[derive(Clone, Default)]
struct NotingPlatform {
    notes: Arc<Mutex<Vec<&'static str>>>,
    has_moved: Arc<Mutex<bool>>,
}

impl Platform for NotingPlatform {
    fn configure(&mut self, unclaimed: &mut Vec<&ServiceConfig>) -> Option<WantedServices> {
        let has_moved = *self.has_moved.lock().unwrap();
        let claimed = unclaimed.extract_if(.., |entry| entry.cpu.is_some());
        claimed
            .map(|entry| Some((entry.name.clone(), WantedService::configured(entry, has_moved)?)))
            .collect()
    }

    fn attach(&self, _: &Name, _: &mut LocalCluster) -> Option<Box<dyn ServiceReplicas>> {
        self.notes.lock().unwrap().push("attach");
        Some(Box::new(self.clone()))
    }
}

impl ServiceReplicas for NotingPlatform {
    fn apply(&mut self, _: &Decision, _: bool, _: &mut LocalCluster) {}

    fn detach(&mut self, _: &mut LocalCluster) {
        self.notes.lock().unwrap().push("detach");
    }
}

#[tokio::test]
async fn a_service_follows_reloads_between_platforms() {
    let (folder, config, boot) = (tempfile::tempdir().unwrap(), Config::default(), Boot::now());
    let bus = Bus::open(&config.bus, "test").await.unwrap();
    let noting = NotingPlatform::default();
    let mut platforms = platforms::open(&config).await.unwrap();
    platforms.insert(0, Box::new(noting.clone()));
    let (name, fleet) = (config.cluster.clone(), Fleet::new(config.cluster.clone()));
    let mut autoscaler = Autoscaler {
        election: Election::new(&config, &bus, &platforms, boot),
        context: ServiceContext {
            cluster: LocalCluster { name, bus, boot, fleet },
            metrics: ServiceMetrics::default(),
            recorder: None,
            retired: BTreeMap::new(),
        },
        services: BTreeMap::new(),
        platforms,
        store: Store::open(folder.path().join("state.json")).unwrap(),
        is_leading: true,
    };
    // Returns what the platform noted, and whether the fleet has the service.
    let mut reload = |setting: &str| {
        let service = "[[service]]\nname = 'api'\nslo = { latency = '1s' }";
        let text = format!("version = 1\n{service}\n{setting}");
        autoscaler.configure(&Config::from_toml(&text, Path::new(".")).unwrap());
        assert_eq!(autoscaler.services.len(), 1);
        let (_, on_the_fleet) = autoscaler.context.cluster.fleet.status(0.0);
        (std::mem::take(&mut *noting.notes.lock().unwrap()), !on_the_fleet.is_empty())
    };

    assert_eq!(reload(""), (vec![], true));
    assert_eq!(reload("cpu = 1.0"), (vec!["attach"], false));
    assert_eq!(reload("cpu = 2.0"), (vec![], false));
    *noting.has_moved.lock().unwrap() = true;
    assert_eq!(reload("cpu = 2.0"), (vec!["detach", "attach"], false));
    assert_eq!(reload(""), (vec!["detach"], true));
}
