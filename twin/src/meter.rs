//! A simulated gateway and the real intake, for a policy that is rehearsed without a controller.

use common::{message::Observation, spec::ServiceSpec};
use control::Intake;

use crate::{
    Gateway,
    pool::{Finished, Pool},
};

#[derive(Clone, Debug)]
pub struct Meter {
    spec: ServiceSpec,
    gateway: Gateway,
    intake: Intake,
}

impl Meter {
    /// As [`Gateway::new`].
    pub fn new(now_s: f64, spec: &ServiceSpec, is_detailed: bool) -> Self {
        Self {
            spec: spec.clone(),
            gateway: Gateway::new(now_s, spec, is_detailed),
            intake: Intake::default(),
        }
    }

    #[inline]
    pub fn count_arrival(&mut self) {
        self.gateway.count_arrivals(1);
    }

    #[inline(always)]
    pub fn record(&mut self, finished: &Finished) {
        self.gateway.record(finished);
    }

    /// Closes the second to whose end `pool` has been advanced.
    pub fn observe(&mut self, pool: &mut Pool) -> Observation {
        let (report, target) = self.gateway.report(pool);
        let now_s = report.stamp.uptime_s;
        let taken = self.intake.absorb(now_s, &report, &self.spec);
        debug_assert_eq!(taken, Ok(()), "simulated reports are in order and on time");
        self.gateway.reuse(report);
        Observation {
            startup_s: target.startup_s,
            ..self.intake.observe(now_s, &self.spec, &target)
        }
    }
}
