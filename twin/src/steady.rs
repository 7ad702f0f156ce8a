//! A twin under a steady load, with a fixed count of replicas.

use common::{message::Judged, spec::ServiceSpec};

use crate::{
    Twin,
    pool::{Finished, Pool, Request, Site},
    seeded,
};

/// The first part of a run, in which queues build up, is not judged.
const WARM_UP_SHARE: f64 = 0.2;
/// A run lasts at least this many service times and, if seconds are judged, this many seconds.
const LEAST_SERVICE_TIMES: f64 = 15.0;
const LEAST_SECONDS: f64 = 5.0;
const MAX_REQUESTS: f64 = 1e6;
const MAX_SECONDS: f64 = 1e5;
/// Draws overlap in the processor when many are made in a row.
const BATCH_REQUESTS: usize = 512;

#[derive(Clone, Copy, Debug, Default)]
pub struct Steady {
    /// Bad are only those that would have been good had no request waited or shared.
    pub judged: Judged,
    pub requests: f64,
    pub total_latency_s: f64,
}

/// The requests that arrived in one second.
#[derive(Clone, Copy, Default)]
struct Window {
    arrivals: u32,
    in_time: u32,
    in_time_alone: u32,
}

impl Twin {
    /// Simulates about `requests` at `utilisation`, behind the balancer and against the objective of `spec`.
    pub fn run_steady(
        &self,
        spec: &ServiceSpec,
        replicas: u32,
        utilisation: f64,
        requests: f64,
        seed: u64,
    ) -> Steady {
        let (rps, limit_s) =
            (utilisation * f64::from(replicas) * self.replica_rps(), spec.measured_limit_s());
        let least_s = (LEAST_SERVICE_TIMES * self.service_s).max(if spec.counts_requests() {
            0.0
        } else {
            LEAST_SECONDS
        });
        let mut duration_s = (requests / rps).max(least_s).min(MAX_REQUESTS / rps).min(MAX_SECONDS);
        let mut judged_from_s = WARM_UP_SHARE * duration_s;
        if !spec.counts_requests() && duration_s >= 2.0 {
            (judged_from_s, duration_s) = (judged_from_s.ceil(), duration_s.floor());
        }

        let mut pool =
            Pool::new(0.0, self.replica(), spec.balancer, spec.timeout_s, seeded(seed, 2))
                .unmetered();
        (0..replicas).for_each(|_| pool.add_ready(Site::default()));
        let mut windows = vec![Window::default(); duration_s as usize + 1];
        let mut total_latency_s = 0.0;
        let mut judge = |done: Finished| {
            let is_in_time_alone = self.answer_s(done.request.work_s) <= limit_s;
            // The twin knows no routes, and takes the ignored ones for those that are too slow by themselves.
            let is_ignored = !is_in_time_alone && !spec.ignore.is_empty();
            if done.request.arrival_s >= judged_from_s && !is_ignored {
                let window = &mut windows[done.request.arrival_s as u32 as usize];
                window.arrivals += 1;
                window.in_time +=
                    u32::from(done.is_sound(spec.chunk_gap_s) && done.latency_s <= limit_s);
                window.in_time_alone += u32::from(is_in_time_alone);
                total_latency_s += done.latency_s;
            }
        };
        let mut work_rng = seeded(seed, 1);
        let (mean_s, mut batch) = (self.work_s(), Vec::with_capacity(BATCH_REQUESTS));
        let arrivals_s = self.clumping.arrivals_s(rps, duration_s, &mut seeded(seed, 0));
        for times_s in arrivals_s.chunks(BATCH_REQUESTS) {
            batch.clear();
            batch.extend(times_s.iter().map(|&arrival_s| Request {
                arrival_s,
                work_s: mean_s * self.shape().draw(&mut work_rng),
                tag: 0,
            }));
            pool.serve(&batch, times_s[times_s.len() - 1], &mut judge);
        }
        pool.serve(&[], f64::MAX, &mut judge);

        let mut steady = Steady { total_latency_s, ..Steady::default() };
        for window in windows.iter().filter(|window| window.arrivals > 0) {
            let [arrivals, in_time, in_time_alone] =
                [window.arrivals, window.in_time, window.in_time_alone].map(f64::from);
            let is_violated = |in_time| spec.objective.is_violated(arrivals, in_time);
            steady.requests += arrivals;
            steady.judged += if spec.counts_requests() {
                Judged { units: arrivals, bad: (in_time_alone - in_time).max(0.0) }
            } else {
                Judged {
                    units: 1.0,
                    bad: f64::from(is_violated(in_time) && !is_violated(in_time_alone)),
                }
            };
        }
        steady
    }
}
