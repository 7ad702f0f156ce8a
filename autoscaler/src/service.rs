//! One service's controller, with the bookkeeping around its decisions.

use std::collections::{BTreeMap, VecDeque};

use common::{
    Name,
    bus::Bus,
    message::{Backfill, Decision, Digest, Resend},
    metrics::ServiceMetrics,
    process::{self, Boot},
};
use control::{Controller, Input, Outcome, Rejection, fleet::Fleet};

use crate::{
    actuator::Driver,
    heat::Heat,
    kubernetes::{Kubernetes, StatusWriter},
    platform::{Platform, Wanted},
    recording::{Entry, Event, Recorder},
    schedule,
};

/// An hour of decisions waits for a coordinator that was cut off.
const DIGESTS_KEPT: usize = 3_600;
const DIGESTS_PER_BACKFILL: usize = 300;
const MAX_RETIRED: usize = 10_000;

/// What all services of one autoscaler share.
pub(crate) struct Context {
    pub(crate) cluster: Name,
    pub(crate) bus: Bus,
    pub(crate) boot: Boot,
    pub(crate) metrics: ServiceMetrics,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) kubernetes: Option<Kubernetes>,
    /// The last sequence numbers of removed services. One that returns goes on from there, or the
    /// coordinator would take its decisions for old ones.
    pub(crate) retired: BTreeMap<Name, u64>,
}

pub(crate) struct Service {
    pub(crate) name: Name,
    pub(crate) platform: Platform,
    /// `None` on the fleet.
    driver: Option<Driver>,
    status_writer: Option<StatusWriter>,
    /// Whether the driver has said anything yet.
    has_reading: bool,
    controller: Controller,
    sequence: u64,
    digests: VecDeque<Digest>,
}

impl Context {
    fn record(&mut self, now_s: f64, service: &Name, event: impl FnOnce() -> Event) {
        self.recorder.take_if(|recorder| {
            !recorder.record(Entry { now_s, service: service.clone(), event: event() })
        });
    }
}

impl Service {
    pub(crate) fn new(context: &mut Context, name: Name, wanted: Wanted) -> Self {
        let Wanted { spec, initial, platform, .. } = wanted;
        let now_s = context.boot.uptime_s();
        context.record(now_s, &name, || Event::Begin { spec: spec.clone(), initial });
        let (driver, status_writer) = match (&platform, &context.kubernetes) {
            (Platform::Heat(config), _) => (Some(Driver::spawn(Heat::new(config.clone()))), None),
            (Platform::Kubernetes(binding), Some(kubernetes)) => {
                (Some(kubernetes.drive(binding)), Some(kubernetes.status_writer(binding)))
            }
            _ => (None, None),
        };
        Self {
            platform,
            driver,
            status_writer,
            has_reading: false,
            controller: Controller::new(now_s, spec, initial),
            sequence: context.retired.remove(&name).unwrap_or(0),
            digests: VecDeque::new(),
            name,
        }
    }

    pub(crate) fn retire(self, context: &mut Context) {
        context.metrics.forget(&context.cluster, &self.name);
        if context.retired.len() < MAX_RETIRED {
            context.retired.insert(self.name, self.sequence);
        }
    }

    /// Decides, if it is time to, and passes the count on to the platform.
    pub(crate) fn step_if_due(
        &mut self,
        context: &mut Context,
        fleet: &mut Fleet,
        is_leading: bool,
    ) {
        while let Some(input) = self.driver.as_mut().and_then(Driver::next_input) {
            self.has_reading = true;
            self.feed(context, input);
        }
        let now_s = context.boot.uptime_s();
        if !self.controller.is_tick_due(now_s) || (self.driver.is_some() && !self.has_reading) {
            return;
        }
        if let Some(target) = fleet.target(&self.name) {
            self.feed(context, Input::Target(target));
        }
        let Some(decision) = self.tick(context) else { return };
        let desired = decision.writes.then_some(decision.step.verdict.replicas);
        self.driver.iter().for_each(|driver| driver.wish(desired));
        let assignment = fleet.assign(now_s, &self.name, desired);
        if is_leading {
            assignment.into_iter().for_each(|assignment| context.bus.publish(&assignment));
            self.status_writer.iter().for_each(|writer| writer.report(Some(&decision)));
            self.announce(context, &decision);
        }
    }

    pub(crate) fn set_leading(&mut self, context: &mut Context, is_leading: bool) {
        self.feed(context, Input::Leading(is_leading));
        self.driver.iter().for_each(|driver| driver.wish(None));
    }

    fn handle(
        &mut self,
        context: &mut Context,
        input: Input,
    ) -> Result<Option<Outcome>, Rejection> {
        let now_s = context.boot.uptime_s();
        let result = self.controller.handle(now_s, &input);
        context.record(now_s, &self.name, || Event::Input {
            input,
            outcome: result.clone().ok().flatten().map(Box::new),
        });
        result
    }

    /// False, after counting why, if the controller would not take the input.
    pub(crate) fn feed(&mut self, context: &mut Context, input: Input) -> bool {
        self.handle(context, input)
            .map_err(|why| context.bus.count_refused(&self.name, why.name()))
            .is_ok()
    }

    fn tick(&mut self, context: &mut Context) -> Option<Decision> {
        let unix_s = process::unix_s();
        let scheduled_minimum = schedule::minimum_at(&self.controller.orders().schedule, unix_s);
        let Outcome { step, writes, notes } =
            self.handle(context, Input::Tick { unix_s, scheduled_minimum }).ok()??;
        let (thresholds_version, overrides_version) = self.controller.versions();
        Some(Decision {
            cluster: context.cluster.clone(),
            service: self.name.clone(),
            stamp: context.boot.stamp(self.sequence + 1),
            spec: self.controller.spec(),
            step,
            writes,
            thresholds_version,
            tuning: self.controller.tuning(),
            overrides_version,
            orders: self.controller.orders().clone(),
            notes,
        })
    }

    /// Publishes, logs and keeps a decision.
    fn announce(&mut self, context: &Context, decision: &Decision) {
        context.bus.publish(decision);
        let (service, verdict) = (&self.name, &decision.step.verdict);
        if verdict.replicas != verdict.previous {
            let verb = if decision.writes { "scaling" } else { "recommending" };
            tracing::info!(%service, "{verb} {} to {}: {}", verdict.previous, verdict.replicas, verdict.reason.explanation());
        }
        let raised_before =
            self.digests.back().map_or(&[][..], |digest| &digest.verdict.conditions);
        for condition in
            verdict.conditions.iter().filter(|condition| !raised_before.contains(condition))
        {
            if decision.stamp.sequence == 1 {
                // No agent can have been heard yet.
                continue;
            }
            tracing::warn!(%service, notes = ?decision.notes, "{}: {}", condition.name(), condition.explanation());
        }
        context.metrics.record(decision, raised_before);

        self.sequence = decision.stamp.sequence;
        if self.digests.len() >= DIGESTS_KEPT {
            self.digests.pop_front();
        }
        self.digests.push_back(decision.digest());
    }

    pub(crate) fn resend(&self, context: &Context, request: &Resend) {
        if request.boot_id == context.boot.id {
            let asked = self.digests.iter().filter(|digest| {
                (request.first_sequence..=request.last_sequence).contains(&digest.sequence)
            });
            context.bus.publish(&Backfill {
                cluster: context.cluster.clone(),
                service: self.name.clone(),
                stamp: context.boot.stamp(request.first_sequence.min(self.sequence)),
                digests: asked.take(DIGESTS_PER_BACKFILL).cloned().collect(),
            });
        }
    }
}
