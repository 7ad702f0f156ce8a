//! A service at a high request rate, where one second can be computed instead of played.
//!
//! The backlog flows in and out as a fluid. On top of it, chance adds the wait of a multi-server
//! queue (Sakasegawa's approximation), but no more than can build up within a second.

use std::collections::VecDeque;

use common::{
    message::{Counts, Observation},
    spec::ServiceSpec,
};

use crate::Twin;

pub(super) struct Fluid {
    ready: u32,
    /// Seconds that each batch has been starting, and its size; oldest first.
    starting: VecDeque<(f64, u32)>,
    queued: f64,
}

impl Fluid {
    pub(super) fn new(seen: &Observation) -> Self {
        Self {
            ready: seen.replicas.ready,
            starting: [(0.0, seen.replicas.starting)].into(),
            queued: 0.0,
        }
    }

    fn starting(&self) -> u32 {
        self.starting.iter().map(|batch| batch.1).sum()
    }

    fn scale_to(&mut self, replicas: u32, startup_s: f64) {
        let alive = self.ready + self.starting();
        let mut surplus = alive.saturating_sub(replicas);
        for count in
            self.starting.iter_mut().rev().map(|batch| &mut batch.1).chain([&mut self.ready])
        {
            let stopped = surplus.min(*count);
            (*count, surplus) = (*count - stopped, surplus - stopped);
        }
        if replicas > alive {
            self.starting.push_back((0.0, replicas - alive));
        }
        while let Some((_, count)) = self.starting.pop_front_if(|batch| batch.0 + 0.5 >= startup_s)
        {
            self.ready += count;
        }
        self.starting.iter_mut().for_each(|batch| batch.0 += 1.0);
    }

    /// Returns the observation, and the summed latency of the requests that succeeded.
    pub(super) fn run_second(
        &mut self,
        spec: &ServiceSpec,
        twin: &Twin,
        replicas: u32,
        rps: f64,
    ) -> (Observation, f64) {
        self.scale_to(replicas, twin.startup_s);
        let slots = f64::from(self.ready) * f64::from(twin.slots);
        let capacity_rps = (slots / twin.service_s).max(1e-9);
        let queued_before = self.queued;
        let succeeded_rps = capacity_rps.min(queued_before + rps);
        self.queued = (queued_before + rps - succeeded_rps).min(capacity_rps * spec.timeout_s);

        let utilisation = (rps / capacity_rps).min(0.999);
        let waiting_share = utilisation.powf((2.0 * (slots + 1.0)).sqrt() - 1.0);
        let chance_wait_s = (0.5 / (1.0 - utilisation)).min(0.5 * rps.sqrt() + 1.0) / capacity_rps;
        let backlog_wait_s = (0.25 * queued_before.min(self.queued)
            + 0.75 * queued_before.max(self.queued))
            / capacity_rps;
        let slack_s = spec.measured_limit_s() - backlog_wait_s;
        let slowest_first = twin
            .times_s()
            .rev()
            .map(|work_s| (slack_s - work_s) / chance_wait_s)
            .take_while(|margin| *margin < 8.0);
        let slow: f64 = slowest_first
            .map(|margin| if margin < 0.0 { 1.0 } else { waiting_share * (-margin).exp() })
            .sum();
        let fast = rps * (1.0 - slow / twin.times_s().len() as f64);

        let seen = Observation {
            rps,
            succeeded_rps,
            in_flight: self.queued + succeeded_rps * twin.service_s,
            violated: (rps > 0.0).then(|| spec.objective.is_violated(rps, fast)),
            replicas: Counts { ready: self.ready, starting: self.starting(), ..Counts::default() },
            ..Observation::default()
        };
        let wait_s =
            (queued_before / capacity_rps + waiting_share * chance_wait_s).min(spec.timeout_s);
        (seen, succeeded_rps * (twin.service_s + wait_s))
    }
}
