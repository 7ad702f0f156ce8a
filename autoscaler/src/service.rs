//! One service's controller, with the bookkeeping around its decisions.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use common::{
    Name,
    config::PrometheusSource,
    message::{DIGESTS_PER_BACKFILL, Decision, JudgedBackfill, JudgedDigest, Resend, Tuning},
    metrics::ServiceMetrics,
    process,
};
use control::{Controller, Input, Outcome, Rejection};

use crate::{
    cluster::LocalCluster,
    histograms::{HistogramPoller, HistogramServer},
    platform::{ServiceReplicas, WantedService},
    recording::{RecordedEvent, RecordedLine, Recorder},
    schedule,
};

/// An hour of decisions waits for a coordinator that was cut off.
const DIGESTS_KEPT: usize = 3_600;
const MAX_RETIRED: usize = 10_000;

/// What all services of one autoscaler share.
pub(crate) struct ServiceContext {
    pub(crate) cluster: LocalCluster,
    pub(crate) metrics: ServiceMetrics,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) prometheus: Option<Arc<HistogramServer>>,
    /// The last sequence numbers of removed services. One that returns goes on from there, or the
    /// coordinator would take its decisions for old ones.
    pub(crate) retired: BTreeMap<Name, u64>,
}

pub(crate) struct ScaledService {
    name: Name,
    /// The position of its platform in the autoscaler's list.
    pub(crate) platform_index: usize,
    replicas: Box<dyn ServiceReplicas>,
    histogram: Option<HistogramPoller>,
    pub(crate) controller: Controller,
    sequence: u64,
    digests: VecDeque<JudgedDigest>,
}

impl ServiceContext {
    fn record(&mut self, now_s: f64, service: &Name, event: impl FnOnce() -> RecordedEvent) {
        self.recorder.take_if(|recorder| {
            !recorder.record(RecordedLine { now_s, service: service.clone(), event: event() })
        });
    }
}

impl ScaledService {
    pub(crate) fn new(
        context: &mut ServiceContext,
        name: Name,
        wanted: WantedService,
        platform_index: usize,
        replicas: Box<dyn ServiceReplicas>,
    ) -> Self {
        let WantedService { spec, initial, prometheus, .. } = wanted;
        let now_s = context.cluster.boot.uptime_s();
        context.record(now_s, &name, || RecordedEvent::Begin { spec: spec.clone(), initial });
        Self {
            platform_index,
            replicas,
            histogram: prometheus
                .map(|source| HistogramPoller::spawn(context.prometheus.clone(), source)),
            controller: Controller::new(now_s, spec, initial),
            sequence: context.retired.remove(&name).unwrap_or(0),
            digests: VecDeque::new(),
            name,
        }
    }

    pub(crate) fn follow_source(
        &mut self,
        context: &ServiceContext,
        source: Option<PrometheusSource>,
    ) {
        if source.as_ref() != self.histogram.as_ref().map(|poller| &poller.source) {
            self.histogram =
                source.map(|source| HistogramPoller::spawn(context.prometheus.clone(), source));
        }
    }

    pub(crate) fn retire(mut self, context: &mut ServiceContext) {
        self.replicas.detach(&mut context.cluster);
        context.metrics.forget(&context.cluster.name, &self.name);
        if context.retired.len() < MAX_RETIRED {
            context.retired.insert(self.name, self.sequence);
        }
    }

    /// Decides, if it is time to, and passes the count on to the platform.
    pub(crate) fn step_if_due(&mut self, context: &mut ServiceContext, is_leading: bool) {
        while let Some(input) = self.replicas.next_input() {
            self.feed(context, &input);
        }
        if let Some(reading) = self.histogram.as_mut().and_then(HistogramPoller::take_reading) {
            self.feed(context, &Input::Histogram(Box::new(reading)));
        }
        let now_s = context.cluster.boot.uptime_s();
        if !self.controller.is_tick_due(now_s) || !self.replicas.has_answered() {
            return;
        }
        if let Some(target) = self.replicas.target_now(&mut context.cluster) {
            self.feed(context, &Input::Target(target));
        }
        let Some(decision) = self.tick(context) else { return };
        self.replicas.apply(&decision, is_leading, &mut context.cluster);
        if is_leading {
            self.announce(context, &decision);
        }
    }

    pub(crate) fn set_leading(&mut self, context: &mut ServiceContext, is_leading: bool) {
        self.feed(context, &Input::Leading(is_leading));
        self.replicas.withdraw();
    }

    fn handle(
        &mut self,
        context: &mut ServiceContext,
        input: &Input,
    ) -> Result<Option<Outcome>, Rejection> {
        let now_s = context.cluster.boot.uptime_s();
        let result = self.controller.handle(now_s, input);
        context.record(now_s, &self.name, || RecordedEvent::Input {
            input: input.clone(),
            outcome: result.clone().ok().flatten().map(Box::new),
        });
        result
    }

    /// False, after counting why, if the controller would not take the input.
    pub(crate) fn feed(&mut self, context: &mut ServiceContext, input: &Input) -> bool {
        self.handle(context, input)
            .map_err(|why| context.cluster.bus.count_refused(&self.name, why.name()))
            .is_ok()
    }

    fn tick(&mut self, context: &mut ServiceContext) -> Option<Decision> {
        let unix_s = process::unix_s();
        let scheduled_minimum = schedule::minimum_at(&self.controller.orders().schedule, unix_s);
        let Outcome { step, writes, mut notes } =
            self.handle(context, &Input::Tick { unix_s, scheduled_minimum }).ok()??;
        notes.extend(self.histogram.as_ref().and_then(HistogramPoller::problem));
        let (thresholds_version, overrides_version) = self.controller.versions();
        Some(Decision {
            cluster: context.cluster.name.clone(),
            service: self.name.clone(),
            stamp: context.cluster.boot.stamp(self.sequence + 1),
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
    fn announce(&mut self, context: &ServiceContext, decision: &Decision) {
        context.cluster.bus.publish(decision);
        let (service, verdict) = (&self.name, &decision.step.verdict);
        if verdict.replicas != verdict.previous {
            let verb = if decision.writes { "scaling" } else { "recommending" };
            let rung = match &decision.tuning {
                Some(Tuning::Ladder(ladder)) => format!(" ({})", ladder.rung_of(verdict.replicas)),
                _ => String::new(),
            };
            tracing::info!(%service, "{verb} {} to {}: {}{rung}", verdict.previous, verdict.replicas, verdict.reason.explanation());
        }
        let raised_before =
            self.digests.back().map_or(&[][..], |last| &last.digest.verdict.conditions);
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
        self.digests.push_back(decision.judged_digest());
    }

    pub(crate) fn resend(&self, context: &ServiceContext, request: &Resend) {
        if request.boot_id == context.cluster.boot.id {
            let asked = self.digests.iter().filter(|kept| {
                (request.first_sequence..=request.last_sequence).contains(&kept.digest.sequence)
            });
            context.cluster.bus.publish(&JudgedBackfill {
                cluster: context.cluster.name.clone(),
                service: self.name.clone(),
                stamp: context.cluster.boot.stamp(request.first_sequence.min(self.sequence)),
                digests: asked.take(DIGESTS_PER_BACKFILL).cloned().collect(),
            });
        }
    }
}
