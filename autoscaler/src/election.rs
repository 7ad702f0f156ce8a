//! Whether this autoscaler writes: by its lease if it has one, else by whether it hears another.

use common::{bus::Bus, config::Config, message::Stamp, process::Boot};
use control::leadership::Rivalry;

use crate::{
    lease::{LeaderLease, LeaseBucket},
    platform::Platform,
};

pub(crate) struct Election {
    lease: Option<LeaderLease>,
    rivalry: Rivalry,
    boot: Boot,
}

impl Election {
    pub(crate) fn new(
        config: &Config,
        bus: &Bus,
        platforms: &[Box<dyn Platform>],
        boot: Boot,
    ) -> Self {
        let client = bus.nats_client().filter(|_| config.autoscaler.lease);
        let on_the_bus = client.map(|client| LeaseBucket::new(client.clone(), config, boot));
        let lease = on_the_bus.map(|bucket| LeaderLease::contend(bucket, boot));
        let lease = lease.or_else(|| platforms.iter().find_map(|platform| platform.contend(boot)));
        Self { lease, rivalry: Rivalry::default(), boot }
    }

    pub(crate) fn next_stamp(&mut self) -> Stamp {
        self.boot.stamp(self.rivalry.next_status())
    }

    /// Takes the stamp of a status of this cluster, which may be our own.
    pub(crate) fn hear(&mut self, now_s: f64, stamp: Stamp) {
        self.rivalry.hear(now_s, self.boot.id, stamp);
    }

    pub(crate) fn is_leading(&self, now_s: f64) -> bool {
        self.lease.as_ref().map_or(self.rivalry.is_leading(now_s), |lease| lease.is_held(now_s))
    }

    /// Lets a standby take over at once.
    pub(crate) async fn resign(self) {
        if let Some(lease) = self.lease {
            lease.release().await;
        }
    }
}
