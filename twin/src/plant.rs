//! A pool and its meter, run one second at a time.

use common::{message::Observation, spec::ServiceSpec};

use crate::{
    Meter, Rng,
    pool::{Finished, Pool, ReplicaModel, Request, Site},
};

/// From the end of a report's second until its decision takes effect: two hops on the bus.
pub const DECISION_DELAY_S: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct Plant {
    pub pool: Pool,
    meter: Meter,
    now_s: f64,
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
        let mut pool = Pool::new(now_s, model, spec.balancer, spec.timeout_s, rng);
        (0..ready).for_each(|_| pool.add_ready(Site::default()));
        Self { pool, meter: Meter::new(now_s, spec, is_detailed), now_s }
    }

    /// Applies the count just decided, and serves the next second's requests.
    #[inline]
    pub fn run_second(
        &mut self,
        replicas: u32,
        requests: &[Request],
        mut on_finished: impl FnMut(&Finished),
    ) -> Observation {
        let Self { pool, meter, now_s } = self;
        let applied_s = *now_s + DECISION_DELAY_S;
        let early = if replicas == pool.counts().alive() {
            None
        } else {
            Some(requests.partition_point(|request| request.arrival_s < applied_s))
        };
        requests.iter().for_each(|_| meter.count_arrival());
        let mut done = |finished: Finished| {
            meter.record(&finished);
            on_finished(&finished);
        };
        for index in 0..=requests.len() {
            if early == Some(index) {
                pool.advance(applied_s, &mut done);
                pool.scale_to(replicas);
            }
            let request = requests.get(index);
            pool.advance(request.map_or(*now_s + 1.0, |request| request.arrival_s), &mut done);
            request.into_iter().for_each(|request| pool.arrive(*request, &mut done));
        }
        *now_s += 1.0;
        meter.observe(pool)
    }
}
