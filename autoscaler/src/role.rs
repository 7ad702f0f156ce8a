//! The autoscaler's main loop.

use std::{collections::BTreeMap, time::Duration};

use common::{
    Name,
    bus::{Bus, Delivery},
    config::{Config, LiveConfig},
    message::{
        self, ClusterStatus, Grant, LabelledThresholds, NodeReport, Overrides, ReportWithHealing,
        Roster, ShareRequest, StatusHead, TunedFor,
    },
    metrics::{self, ServiceMetrics},
    process::{self, Boot},
    state,
};
use control::{ForecastMemory, Input, Rejection, fleet::Fleet};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::LocalCluster,
    election::Election,
    forecasts::ForecastFiles,
    histograms::HistogramServer,
    platform::{Platform, WantedService, WantedServices},
    platforms,
    recording::Recorder,
    service::{ScaledService, ServiceContext},
    status::StatusPublisher,
    store::Store,
    unscaled::UnscaledServices,
};

/// A report usually prompts the next decision. This often, we look for one that is due without.
const POLL: Duration = Duration::from_millis(50);

struct Autoscaler {
    context: ServiceContext,
    services: BTreeMap<Name, ScaledService>,
    unscaled: UnscaledServices,
    platforms: Vec<Box<dyn Platform>>,
    store: Store,
    forecasts: ForecastFiles,
    election: Election,
    status: StatusPublisher,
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
    let platforms = platforms::open(&settings).await?;
    let election = Election::new(&settings, &bus, &platforms, boot);
    let mut autoscaler = Autoscaler {
        context: ServiceContext {
            cluster: LocalCluster {
                name: cluster.clone(),
                bus: bus.clone(),
                boot,
                fleet: Fleet::new(cluster.clone()),
            },
            metrics: ServiceMetrics::registered_in(&mut registry),
            recorder: settings.autoscaler.record.as_deref().map(Recorder::create).transpose()?,
            prometheus: settings.prometheus.as_ref().map(HistogramServer::open).transpose()?,
            retired: BTreeMap::new(),
        },
        services: BTreeMap::new(),
        unscaled: UnscaledServices::default(),
        platforms,
        store: Store::open(folder.join("state.json"))?,
        forecasts: ForecastFiles::open(folder.join("forecasts")),
        election,
        status: StatusPublisher::default(),
        is_leading: true,
    };
    if let Some(listen) = settings.autoscaler.listen {
        let bus = bus.clone();
        metrics::serve(listen, registry, move || bus.is_connected()).await?;
    }
    let orders = ["thresholds", "overrides", "grant", "resend"]
        .map(|kind| format!("simuscale.control.{cluster}.{kind}.*"));
    let others = [format!("simuscale.telemetry.{cluster}.>"), ClusterStatus::subject_of(cluster)];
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
            _ = each_second.tick() => {
                autoscaler.publish_status();
                autoscaler.forecasts.save_due(boot.uptime_s(), forecast_memories(&autoscaler.services));
            }
            Ok(()) = config.changed() => autoscaler.configure(&config.borrow_and_update().clone()),
        }
    }
    let memories = forecast_memories(&autoscaler.services);
    let memories = memories.map(|(name, memory)| (name.clone(), memory.clone())).collect();
    // No write may follow the release of the lease.
    autoscaler.services.clear();
    autoscaler.election.resign().await;
    autoscaler.store.close().await;
    autoscaler.forecasts.close(memories).await;
    Ok(())
}

fn forecast_memories(
    services: &BTreeMap<Name, ScaledService>,
) -> impl Iterator<Item = (&Name, &ForecastMemory)> {
    services
        .iter()
        .filter_map(|(name, service)| Some((name, service.controller.forecast_memory()?)))
}

impl Autoscaler {
    fn configure(&mut self, config: &Config) {
        self.unscaled.configure(config);
        let mut unclaimed = config.services.iter().collect();
        self.take_lists(|platform| platform.configure(&mut unclaimed));
    }

    /// Replaces the services of each platform for which `list` has a new list.
    fn take_lists(&mut self, mut list: impl FnMut(&mut dyn Platform) -> Option<WantedServices>) {
        let platforms = self.platforms.iter_mut().enumerate();
        let lists: BTreeMap<usize, WantedServices> = platforms
            .filter_map(|(index, platform)| Some((index, list(platform.as_mut())?)))
            .collect();
        if lists.is_empty() {
            return;
        }
        // All that go are retired first, since one may come back on another platform.
        let is_outdated = |name: &Name, service: &mut ScaledService| {
            let list = lists.get(&service.platform_index);
            list.is_some_and(|list| list.get(name).is_none_or(|wanted| wanted.has_moved))
        };
        for (_, service) in self.services.extract_if(.., is_outdated) {
            service.retire(&mut self.context);
        }
        for (platform_index, list) in lists {
            for (name, wanted) in list {
                self.start_or_update(platform_index, name, wanted);
            }
        }
    }

    fn start_or_update(&mut self, platform_index: usize, name: Name, wanted: WantedService) {
        let (platform, context) = (&self.platforms[platform_index], &mut self.context);
        if let Some(service) = self.services.get_mut(&name) {
            if service.platform_index == platform_index {
                platform.update(&name, &mut context.cluster);
                self.store.follow_spec(&name, &wanted.spec);
                service.follow_source(context, wanted.prometheus);
                service.feed(context, &Input::Spec(wanted.spec));
            } else {
                tracing::warn!(service = %name, "both a [[service]] and a resource have this name; the first one stays");
            }
            return;
        }
        let Some(replicas) = platform.attach(&name, &mut context.cluster) else { return };
        if let Some(grant) = self.store.grant_for(&name) {
            context.cluster.fleet.hear_grant(grant);
        }
        self.store.follow_spec(&name, &wanted.spec);
        let forecast = self.forecasts.load(&name).map(|memory| Input::Forecast(Box::new(memory)));
        let mut service =
            ScaledService::new(context, name.clone(), wanted, platform_index, replicas);
        for input in
            self.store.inputs_for(&name).chain(forecast).chain([Input::Leading(self.is_leading)])
        {
            service.feed(context, &input);
        }
        self.services.insert(name, service);
    }

    /// `None` if the message was refused or concerns no service of ours.
    fn receive(&mut self, delivery: &Delivery) -> Option<()> {
        let (now_s, bus) = (self.context.cluster.boot.uptime_s(), self.context.cluster.bus.clone());
        match message::subject_kind(&delivery.subject) {
            "service" => {
                let ReportWithHealing { report, healing } = bus.decode(delivery)?;
                let Some(service) = self.services.get_mut(&report.service) else {
                    self.unscaled.hear(now_s, report.service);
                    return None;
                };
                let input = Input::Report(Box::new(report));
                service.feed(&mut self.context, &input).then_some(())?;
                if let Input::Report(report) = &input {
                    self.context.cluster.fleet.hear_report(now_s, report);
                    self.context.cluster.fleet.hear_healing(report, healing);
                }
                service.step_if_due(&mut self.context, self.is_leading);
            }
            "node" => self.context.cluster.fleet.hear_node(
                now_s,
                process::unix_s(),
                bus.decode::<NodeReport>(delivery)?,
            ),
            "grant" => {
                let grant: Grant = bus.decode(delivery)?;
                self.services.get(&grant.service)?;
                self.store.keep_grant(&grant);
                self.context.cluster.fleet.hear_grant(grant);
            }
            "cluster" if self.status.was_last_sent(delivery) => {}
            "cluster" => self.election.hear(now_s, bus.decode::<StatusHead>(delivery)?.stamp),
            "thresholds" => {
                let LabelledThresholds { thresholds, tuned_for } = bus.decode(delivery)?;
                let service = self.services.get_mut(&thresholds.service)?;
                let spec = service.controller.spec();
                if !TunedFor::holds(tuned_for.as_ref(), &spec) {
                    bus.count_refused(&thresholds.service, Rejection::OtherPolicy.name());
                    return None;
                }
                let input = Input::Thresholds(Box::new(thresholds.clone()));
                service.feed(&mut self.context, &input).then_some(())?;
                tracing::debug!(service = %thresholds.service, version = thresholds.version, "thresholds: {}", thresholds.tuning);
                self.store.keep_thresholds(thresholds, &spec);
            }
            "overrides" => {
                let overrides: Overrides = bus.decode(delivery)?;
                let input = Input::Overrides(overrides.clone());
                self.services
                    .get_mut(&overrides.service)?
                    .feed(&mut self.context, &input)
                    .then_some(())?;
                tracing::info!(service = %overrides.service, orders = ?overrides.orders, "new orders from an operator");
                self.store.keep_overrides(overrides);
            }
            "resend" => {
                let ShareRequest { resend, share } = bus.decode(delivery)?;
                match share {
                    Some(shard) => self.status.hear_request(now_s, shard),
                    None => self.services.get(&resend.service)?.resend(&self.context, &resend),
                }
            }
            _ => bus.count_refused(&delivery.subject, "unknown_subject"),
        }
        Some(())
    }

    fn poll(&mut self) {
        let is_leading = self.election.is_leading(self.context.cluster.boot.uptime_s());
        if std::mem::replace(&mut self.is_leading, is_leading) != is_leading {
            // Only the leader exports figures.
            for name in self.services.keys() {
                self.context.metrics.forget(&self.context.cluster.name, name);
            }
            tracing::info!(
                "{}",
                if is_leading {
                    "leading: this autoscaler writes"
                } else {
                    "standing by: another autoscaler may write"
                }
            );
            for service in self.services.values_mut() {
                service.set_leading(&mut self.context, is_leading);
            }
        }
        self.take_lists(|platform| platform.discover());
        for service in self.services.values_mut() {
            service.step_if_due(&mut self.context, is_leading);
        }
    }

    fn publish_status(&mut self) {
        process::notify_alive();
        let LocalCluster { name, bus, boot, fleet } = &mut self.context.cluster;
        let (nodes, services) = fleet.status(boot.uptime_s());
        if self.is_leading {
            for platform in &self.platforms {
                platform.each_second_as_leader();
            }
            let stamp = self.election.next_stamp();
            let scaled = self.services.keys().cloned().collect();
            let unscaled = &self.unscaled.names(boot.uptime_s()) - &scaled;
            let status = ClusterStatus {
                cluster: name.clone(),
                stamp,
                nodes,
                services,
                refused_publishes: bus.refused_publishes(),
            };
            self.status.publish(boot.uptime_s(), bus, status, &Roster { scaled, unscaled });
        }
    }
}

#[cfg(test)]
mod tests;
