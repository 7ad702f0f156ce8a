//! What a replica can do, from telemetry alone: its slots or cores, service time and start-up time.

use common::{
    message::{Capacity, Observation, Sight},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use super::{
    cores::CoreEstimator,
    queue_fit::{FittedReplica, QueueFit},
    reach::Reach,
    service_time::ServiceTimeEstimator,
    slots::SlotEstimator,
    streams::StreamEstimator,
};

const UNMEASURED_STARTUP_S: f64 = 10.0;
/// Latencies that queueing stretches by less than this are as good as unqueued: over a window, and in one reading.
const UNQUEUED_STRETCH: f64 = 1.05;
const NOISY_UNQUEUED_STRETCH: f64 = 1.25;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CapacityEstimator {
    slots: SlotEstimator,
    cores: CoreEstimator,
    service_time: ServiceTimeEstimator,
    #[serde(default)]
    queue_fit: QueueFit,
    #[serde(default)]
    streams: StreamEstimator,
    reach: Reach,
    startup_s: Option<f64>,
    last: Capacity,
}

impl CapacityEstimator {
    pub(crate) fn assume(&mut self, slots: Option<u32>, startup_s: Option<f64>) {
        slots.into_iter().for_each(|slots| self.slots.assume(slots));
        self.startup_s = self.startup_s.or(startup_s);
    }

    /// Takes it that requests share this many cores, unless a request has been timed already.
    pub(crate) fn assume_cores(&mut self, cores: u32) {
        if self.service_time.mean_s().is_none() {
            self.cores.cores = Some(cores);
        }
    }

    /// With `learns_cores`, shared cores take the place of a greater configured number of slots.
    /// It fills in the unqueued latencies of a coarse observation.
    pub(crate) fn observe(
        &mut self,
        spec: &ServiceSpec,
        seen: &mut Observation,
        learns_cores: bool,
    ) -> Capacity {
        let is_coarse = seen.coarse.is_some()
            || (seen.sight == Sight::Blind && self.queue_fit.replica.is_some());
        let (replica, has_changed) = if is_coarse {
            self.fit_means(spec, seen, learns_cores)
        } else if let Some(replica) = self.streams.observe(spec, seen) {
            (replica, self.last.pace.is_none())
        } else {
            self.queue_fit = QueueFit::default();
            self.fit_requests(spec, seen, learns_cores)
        };
        if has_changed {
            self.reach = Reach::default();
        }
        if let Some(sample_s) = seen.startup_s {
            self.startup_s =
                Some(self.startup_s.map_or(sample_s, |mean_s| 0.75 * mean_s + 0.25 * sample_s));
        }

        let service_s = replica.service_s.or(spec.service_s);
        self.last = Capacity {
            service_s,
            startup_s: self
                .startup_s
                .or(spec.startup_s)
                .unwrap_or(UNMEASURED_STARTUP_S)
                .min(3_600.0),
            is_startup_measured: self.startup_s.is_some(),
            ..replica
        };
        self.reach.observe(spec, seen, &self.last);
        let limit_s = spec.measured_limit_s();
        let of_judged = self.reach.unqueued_s().filter(|_| !spec.ignore.is_empty());
        let answer_s = replica.answer_s.or(of_judged);
        Capacity {
            answer_s,
            out_of_reach: self.reach.is_out
                || replica.out_of_reach
                || (answer_s.or(service_s) > Some(limit_s)
                    && self.reach.confirms_mean_over(limit_s)),
            ..self.last
        }
    }

    /// The replica, and whether it is another than a second ago.
    fn fit_requests(
        &mut self,
        spec: &ServiceSpec,
        seen: &Observation,
        learns_cores: bool,
    ) -> (Capacity, bool) {
        self.slots.observe(&seen.by_load, spec.timeout_s, self.service_time.dispersion());
        let (least, most) = self.slots.range;
        self.cores.observe(seen, (least == most && learns_cores).then_some(least));
        let cores = self.cores.cores.filter(|cores| spec.slots.is_none_or(|slots| *cores < slots));
        let (slots, slots_at_most) =
            cores.or(spec.slots).map_or((least, most), |slots| (slots, slots));
        let replica =
            Capacity { slots, slots_at_most, shares_cores: cores.is_some(), ..Capacity::default() };

        let before = self.last;
        // In either case, waiting and work have been told apart wrongly so far.
        let is_another_model = slots_at_most < before.slots_at_most
            || cores != before.shares_cores.then_some(before.slots);
        if is_another_model {
            self.service_time.forget_mean();
        }
        let has_jumped = self.service_time.observe(seen, &replica);
        (
            Capacity { service_s: self.service_time.mean_s(), ..replica },
            has_jumped || is_another_model,
        )
    }

    /// As [`Self::fit_requests`], where no single request was timed.
    fn fit_means(
        &mut self,
        spec: &ServiceSpec,
        seen: &mut Observation,
        learns_cores: bool,
    ) -> (Capacity, bool) {
        let has_jumped = self.queue_fit.observe(spec, seen);
        let fitted = self.queue_fit.replica;
        // The fit's last window may be from before a queue formed.
        let is_unqueued = |fitted: FittedReplica| {
            fitted.stretch < UNQUEUED_STRETCH
                && seen.concurrency
                    <= NOISY_UNQUEUED_STRETCH * fitted.service_s * seen.succeeded_rps
        };
        if fitted.is_some_and(is_unqueued) {
            seen.unqueued = seen.latency.clone();
        }
        let learned = fitted.filter(|_| learns_cores).map(|fitted| fitted.slots);
        let slots = learned.or(spec.slots).unwrap_or(1);
        let replica = Capacity {
            service_s: fitted.map(|fitted| fitted.service_s.min(3_600.0)),
            slots,
            slots_at_most: slots,
            shares_cores: learns_cores && fitted.is_some_and(|fitted| fitted.is_cpu_bound),
            ..Capacity::default()
        };
        (replica, has_jumped)
    }
}
