use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use common::{
    config::ServiceConfig,
    message::{Decision, DemandTuning, Thresholds, Tuning},
};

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

/// `first` is asked before the real platforms.
async fn open(folder: &Path, first: Option<NotingPlatform>) -> Autoscaler {
    let (config, boot) = (Config::default(), Boot::now());
    let bus = Bus::open(&config.bus, "test").await.unwrap();
    let mut platforms = platforms::open(&config).await.unwrap();
    if let Some(first) = first {
        platforms.insert(0, Box::new(first));
    }
    let (name, fleet) = (config.cluster.clone(), Fleet::new(config.cluster.clone()));
    Autoscaler {
        unscaled: Default::default(),
        election: Election::new(&config, &bus, &platforms, boot),
        context: ServiceContext {
            cluster: LocalCluster { name, bus, boot, fleet },
            metrics: ServiceMetrics::default(),
            recorder: None,
            prometheus: None,
            retired: BTreeMap::new(),
        },
        services: BTreeMap::new(),
        platforms,
        store: Store::open(folder.join("state.json")).unwrap(),
        forecasts: ForecastFiles::open(folder.join("forecasts")),
        status: StatusPublisher::default(),
        is_leading: true,
    }
}

#[tokio::test]
async fn a_service_follows_reloads_between_platforms() {
    let (folder, noting) = (tempfile::tempdir().unwrap(), NotingPlatform::default());
    let mut autoscaler = open(folder.path(), Some(noting.clone())).await;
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

/// A policy, and the keys of `slo`.
type Setting = (&'static str, &'static str);

const AUTO: Setting = ("auto", "latency = '600ms'");
const ON_REQUESTS: Setting = ("auto", "latency = '600ms', target = '95%'");
const HEADROOM: Tuning = Tuning::Demand(DemandTuning { headroom: 1.25, hold_s: 20.0 });

fn config_of((policy, slo): Setting) -> Config {
    let text = format!("[[service]]\nname = 'api'\npolicy = '{policy}'\nslo = {{ {slo} }}");
    Config::from_toml(&text, Path::new(".")).unwrap()
}

async fn started(folder: &Path, setting: Setting) -> Autoscaler {
    let mut autoscaler = open(folder, None).await;
    autoscaler.configure(&config_of(setting));
    autoscaler
}

fn in_force(autoscaler: &Autoscaler) -> Tuning {
    autoscaler.services[&Name::sanitized("api")].controller.tuning().unwrap()
}

fn send(autoscaler: &mut Autoscaler, version: u64, tuning: &Tuning, tuned_for: Setting) {
    let LocalCluster { name, bus, .. } = &autoscaler.context.cluster;
    let mut deliveries = bus.subscribe(["simuscale.control.>".to_owned()]);
    let (cluster, service, tuning) = (name.clone(), Name::sanitized("api"), tuning.clone());
    bus.publish(&LabelledThresholds {
        thresholds: Thresholds { cluster, service, version, tuning, slots: None, startup_s: None },
        tuned_for: Some(TunedFor::of(&config_of(tuned_for).services[0].spec().unwrap())),
    });
    autoscaler.receive(&deliveries.try_recv().unwrap());
}

#[tokio::test]
async fn d17_the_file_wins_over_thresholds_of_another_policy_or_objective() {
    let latency = Tuning::Latency { threshold_s: 0.75 };
    for (before, tuning, after) in [
        (("latency:600ms:gradient", AUTO.1), latency, ("latency:400ms", AUTO.1)),
        (AUTO, HEADROOM, ("demand", AUTO.1)),
        (AUTO, HEADROOM, ("auto", "latency = '400ms'")),
        (AUTO, HEADROOM, ON_REQUESTS),
        (ON_REQUESTS, HEADROOM, ("auto", "latency = '600ms', target = '95%', window = '7d'")),
    ] {
        for restarts in [true, false] {
            let [folder, empty] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let of_the_file = in_force(&started(empty.path(), after).await);
            let mut autoscaler = started(folder.path(), before).await;
            send(&mut autoscaler, 1, &tuning, before);
            autoscaler.store.close().await;
            let mut autoscaler = started(folder.path(), before).await;
            assert_eq!(in_force(&autoscaler), tuning, "a restart alone keeps them");
            if restarts {
                autoscaler.store.close().await;
                autoscaler = started(folder.path(), after).await;
            } else {
                autoscaler.configure(&config_of(after));
            }
            assert_eq!(in_force(&autoscaler), of_the_file, "{before:?} to {after:?}");
            send(&mut autoscaler, 2, &tuning, before);
            assert_eq!(in_force(&autoscaler), of_the_file, "those under way are refused");
        }
    }
}

#[tokio::test]
async fn d17_thresholds_without_a_label_get_one_or_are_dropped() {
    let other = ("auto", "latency = '400ms'");
    for (settings, are_kept) in [
        (&[AUTO, AUTO][..], true),
        (&[AUTO, other], false),
        (&[("demand", AUTO.1)], false),
        (&[ON_REQUESTS], false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("state.json"),
            include_str!("../../samples/state-v1.json"),
        )
        .unwrap();
        let mut last = None;
        for setting in settings {
            let autoscaler = started(folder.path(), *setting).await;
            last = Some(in_force(&autoscaler));
            autoscaler.store.close().await;
        }
        assert_eq!(last == Some(HEADROOM), are_kept, "{settings:?}");
    }
}
