//! The autoscaler's main loop.

use std::{collections::BTreeMap, time::Duration};

use common::{
    Name,
    bus::{Bus, Delivery},
    config::{Config, LiveConfig},
    message::{self, ClusterStatus, Grant, NodeReport, Overrides, Report, Resend, Thresholds},
    metrics::{self, ServiceMetrics},
    process::{self, Boot},
    state,
};
use control::{Input, fleet::Fleet};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::{
    election::Election,
    kubernetes::Kubernetes,
    platform::{self, Platform, Wanted},
    recording::Recorder,
    service::{Context, Service},
    store::Store,
};

/// How often ticks that no report has brought on are looked for.
const POLL: Duration = Duration::from_millis(50);

struct Autoscaler {
    context: Context,
    services: BTreeMap<Name, Service>,
    fleet: Fleet,
    store: Store,
    election: Election,
    is_leading: bool,
}

/// Runs until `shutdown`. Replicas stay as they are afterwards.
pub async fn run(
    mut config: LiveConfig,
    bus: Bus,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let settings = config.borrow_and_update().clone();
    let (cluster, folder) = (&settings.cluster, settings.state_dir.join("autoscaler"));
    let _lock = state::lock_folder(&folder)?;
    let mut registry = metrics::registry(&bus);
    let boot = Boot::now();
    let kubernetes = match &settings.kubernetes {
        Some(config) => Some(Kubernetes::connect(config).await?),
        None => None,
    };
    let election = Election::new(&settings, &bus, kubernetes.as_ref(), boot);
    let mut autoscaler = Autoscaler {
        context: Context {
            cluster: cluster.clone(),
            boot,
            metrics: ServiceMetrics::registered_in(&mut registry),
            recorder: settings.autoscaler.record.as_deref().map(Recorder::create).transpose()?,
            bus: bus.clone(),
            kubernetes,
            retired: BTreeMap::new(),
        },
        services: BTreeMap::new(),
        fleet: Fleet::new(cluster.clone()),
        store: Store::open(folder.join("state.json"))?,
        election,
        is_leading: true,
    };
    if let Some(listen) = settings.autoscaler.listen {
        let bus = bus.clone();
        metrics::serve(listen, registry, move || bus.is_connected()).await?;
    }
    let orders = ["thresholds", "overrides", "grant", "resend"]
        .map(|kind| format!("simuscale.control.{cluster}.{kind}.*"));
    let others = [
        format!("simuscale.telemetry.{cluster}.>"),
        format!("simuscale.decision.{cluster}.cluster"),
    ];
    let mut deliveries = bus.subscribe(orders.into_iter().chain(others));
    autoscaler.configure(&settings);
    process::notify_ready();

    let (mut poll, mut each_second) =
        (tokio::time::interval(POLL), tokio::time::interval(Duration::from_secs(1)));
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    each_second.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(delivery) = deliveries.recv() => { autoscaler.receive(&delivery); }
            _ = poll.tick() => autoscaler.poll(),
            _ = each_second.tick() => autoscaler.publish_status(),
            Ok(()) = config.changed() => autoscaler.configure(&config.borrow_and_update().clone()),
        }
    }
    // No write may follow the release of the lease.
    autoscaler.services.clear();
    autoscaler.election.resign().await;
    autoscaler.store.close().await;
    Ok(())
}

impl Autoscaler {
    fn configure(&mut self, config: &Config) {
        for unscaled in config.services.iter().filter(|service| service.slo.is_none()) {
            tracing::warn!(service = %unscaled.name, "not scaled, since it has no `slo`");
        }
        self.set_services(platform::configured(config), false);
    }

    /// Replaces the services of one source: the custom resources, or the configuration.
    fn set_services(&mut self, wanted: BTreeMap<Name, Wanted>, are_resources: bool) {
        let is_of_source = |service: &Service| {
            matches!(service.platform, Platform::Kubernetes(_)) == are_resources
        };
        let is_outdated = |name: &Name, service: &mut Service| {
            is_of_source(service)
                && wanted.get(name).is_none_or(|wanted| wanted.platform != service.platform)
        };
        for (name, service) in self.services.extract_if(.., is_outdated) {
            self.fleet.remove_service(&name);
            service.retire(&mut self.context);
        }
        for (name, wanted) in wanted {
            if self.services.get(&name).is_some_and(|service| !is_of_source(service)) {
                tracing::warn!(service = %name, "both a [[service]] and a resource have this name; the first one stays");
                continue;
            }
            if wanted.platform == Platform::Fleet {
                self.fleet.set_service(&name, wanted.request);
            }
            if let Some(service) = self.services.get_mut(&name) {
                service.feed(&mut self.context, Input::Spec(wanted.spec));
                continue;
            }
            self.store.grant_for(&name).into_iter().for_each(|grant| self.fleet.hear_grant(grant));
            let mut service = Service::new(&mut self.context, name.clone(), wanted);
            for input in self.store.inputs_for(&name).chain([Input::Leading(self.is_leading)]) {
                service.feed(&mut self.context, input);
            }
            self.services.insert(name, service);
        }
    }

    /// `None` if the message was refused or concerns no service of ours.
    fn receive(&mut self, delivery: &Delivery) -> Option<()> {
        let (now_s, bus) = (self.context.boot.uptime_s(), self.context.bus.clone());
        match message::subject_kind(&delivery.subject) {
            "service" => {
                let report: Report = bus.decode(delivery)?;
                let service = self.services.get_mut(&report.service)?;
                service
                    .feed(&mut self.context, Input::Report(Box::new(report.clone())))
                    .then_some(())?;
                self.fleet.hear_report(now_s, &report);
                service.step_if_due(&mut self.context, &mut self.fleet, self.is_leading);
            }
            "node" => {
                self.fleet.hear_node(now_s, process::unix_s(), bus.decode::<NodeReport>(delivery)?)
            }
            "grant" => {
                let grant: Grant = bus.decode(delivery)?;
                self.services.get(&grant.service)?;
                self.store.keep_grant(&grant);
                self.fleet.hear_grant(grant);
            }
            "cluster" => self.election.hear(now_s, bus.decode::<ClusterStatus>(delivery)?.stamp),
            "thresholds" => {
                let thresholds: Thresholds = bus.decode(delivery)?;
                let input = Input::Thresholds(Box::new(thresholds.clone()));
                self.services
                    .get_mut(&thresholds.service)?
                    .feed(&mut self.context, input)
                    .then_some(())?;
                tracing::debug!(service = %thresholds.service, version = thresholds.version, "thresholds: {}", thresholds.tuning);
                self.store.keep_thresholds(thresholds);
            }
            "overrides" => {
                let overrides: Overrides = bus.decode(delivery)?;
                let input = Input::Overrides(overrides.clone());
                self.services
                    .get_mut(&overrides.service)?
                    .feed(&mut self.context, input)
                    .then_some(())?;
                tracing::info!(service = %overrides.service, orders = ?overrides.orders, "new orders from an operator");
                self.store.keep_overrides(overrides);
            }
            "resend" => {
                let request: Resend = bus.decode(delivery)?;
                self.services.get(&request.service)?.resend(&self.context, &request);
            }
            _ => bus.count_refused(&delivery.subject, "unknown_subject"),
        }
        Some(())
    }

    fn poll(&mut self) {
        let is_leading = self.election.is_leading(self.context.boot.uptime_s());
        if std::mem::replace(&mut self.is_leading, is_leading) != is_leading {
            // Only the leader exports figures.
            self.services
                .keys()
                .for_each(|name| self.context.metrics.forget(&self.context.cluster, name));
            tracing::info!(
                "{}",
                if is_leading {
                    "leading: this autoscaler writes"
                } else {
                    "standing by: another autoscaler may write"
                }
            );
            self.services
                .values_mut()
                .for_each(|service| service.set_leading(&mut self.context, is_leading));
        }
        if let Some(wanted) =
            self.context.kubernetes.as_mut().and_then(Kubernetes::changed_services)
        {
            self.set_services(wanted, true);
        }
        for service in self.services.values_mut() {
            service.step_if_due(&mut self.context, &mut self.fleet, is_leading);
        }
    }

    fn publish_status(&mut self) {
        process::notify_alive();
        let Context { cluster, bus, boot, kubernetes, .. } = &self.context;
        let (nodes, services) = self.fleet.status(boot.uptime_s());
        if self.is_leading {
            kubernetes.iter().for_each(Kubernetes::report_refused);
            let stamp = self.election.next_stamp();
            bus.publish(&ClusterStatus {
                cluster: cluster.clone(),
                stamp,
                nodes,
                services,
                refused_publishes: bus.refused_publishes(),
            });
        }
    }
}
