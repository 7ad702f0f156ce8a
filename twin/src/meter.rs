//! The simulated agent: it sees of a pool only what a gateway could.

use common::{
    message::{Cpu, LoadBin, Observation},
    spec::{Objective, ServiceSpec},
};
use control::WindowLedger;

use crate::pool::{Finished, Integrals, Pool};

#[derive(Clone, Debug)]
pub struct Meter {
    objective: Objective,
    limit_s: f64,
    /// Whether to fill sketches and load bins, which are most of the cost and which not all policies read.
    is_detailed: bool,
    second_end_s: f64,
    ledger: WindowLedger,
    /// Requests of the running second that have succeeded in time.
    fast_now: u32,
    seen: Observation,
    before: Integrals,
}

impl Meter {
    pub fn new(now_s: f64, spec: &ServiceSpec, is_detailed: bool) -> Self {
        let mut ledger = WindowLedger::default();
        ledger.open_window();
        Self {
            objective: spec.objective,
            limit_s: spec.measured_limit_s(),
            is_detailed,
            second_end_s: now_s + 1.0,
            ledger,
            fast_now: 0,
            seen: Observation::default(),
            before: Integrals::default(),
        }
    }

    #[inline]
    pub fn count_arrival(&mut self) {
        self.seen.rps += 1.0;
    }

    #[inline]
    pub fn record(&mut self, finished: &Finished) {
        if !finished.ok {
            self.seen.failed_rps += 1.0;
            return;
        }
        self.seen.succeeded_rps += 1.0;
        if finished.latency_s <= self.limit_s {
            match self.second_end_s - finished.request.arrival_s {
                age_s if age_s <= 1.0 => self.fast_now += 1,
                age_s => self.ledger.add_fast(age_s.next_down() as usize, 1.0),
            }
        }
        if self.is_detailed {
            self.seen.latency.record(finished.latency_s);
            LoadBin::entry(&mut self.seen.by_load, finished.outstanding).record(finished.served_s);
            if finished.outstanding == 1 {
                self.seen.unqueued.record(finished.served_s);
            }
        }
    }

    /// Closes the second to whose end `pool` has been advanced.
    pub fn observe(&mut self, pool: &mut Pool) -> Observation {
        let mut seen = std::mem::take(&mut self.seen);
        self.ledger.add_arrivals(seen.rps);
        self.ledger.add_fast(0, f64::from(std::mem::take(&mut self.fast_now)));
        let window = self.ledger.settle(self.limit_s).filter(|window| window.0 > 0.0);
        seen.violated = window.map(|(arrivals, fast)| self.objective.is_violated(arrivals, fast));
        self.ledger.open_window();
        self.second_end_s += 1.0;

        let now = pool.integrals();
        let before = std::mem::replace(&mut self.before, now);
        let ready_s = now.ready_replica_s - before.ready_replica_s;
        seen.replicas = pool.counts();
        seen.in_flight = f64::from(pool.open_requests() - pool.open_on_draining());
        seen.concurrency = now.request_s - before.request_s;
        seen.startup_s = pool.take_startup_s();
        seen.cpu = (ready_s > 0.0 && seen.replicas.ready > 0).then(|| Cpu {
            mean_share: ((now.busy_replica_s - before.busy_replica_s) / ready_s).clamp(0.0, 1.0),
            replicas: seen.replicas.ready,
        });
        seen
    }
}
