//! A pool and its meter, run one second at a time.

use common::{message::Observation, spec::ServiceSpec};

use crate::{
    Meter, Rng,
    pool::{Finished, Pool, ReplicaModel, Request, Site},
};

#[derive(Clone, Debug)]
pub struct Plant {
    pub pool: Pool,
    meter: Meter,
    finished: Vec<Finished>,
}

impl Plant {
    /// Begins at the whole second `now_s`, with `ready` idle replicas.
    pub fn new(
        now_s: f64,
        spec: &ServiceSpec,
        model: ReplicaModel,
        ready: u32,
        is_detailed: bool,
        rng: Rng,
    ) -> Self {
        let mut pool =
            Pool::new(now_s, model, spec.balancer, spec.timeout_s, rng).metered(is_detailed);
        for _ in 0..ready {
            pool.add_ready(Site::default());
        }
        Self { pool, meter: Meter::new(now_s, spec, is_detailed), finished: Vec::new() }
    }

    /// Applies the count just decided, and serves the next second's requests.
    #[inline]
    pub fn run_second(
        &mut self,
        replicas: u32,
        requests: &[Request],
        mut on_finished: impl FnMut(&Finished),
    ) -> Observation {
        for _ in requests {
            self.meter.count_arrival();
        }
        // Apart from the pool's loop, each of the two is quicker.
        self.pool.run_second(replicas, requests, &mut |done| self.finished.push(done));
        for finished in self.finished.drain(..) {
            self.meter.record(&finished);
            on_finished(&finished);
        }
        self.meter.observe(&mut self.pool)
    }
}
