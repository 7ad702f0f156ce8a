//! A policy run on the twin for a while.

use common::{
    message::{Capacity, Counts, Outlook, Tuning},
    spec::ServiceSpec,
};
use control::{GuardedPolicy, Situation};

use twin::{
    Measures, Plant, Tally, Twin,
    pool::{Request, Site},
    seeded,
};

use crate::Candidate;

pub(super) struct Rehearsal<'a> {
    pub(super) spec: &'a ServiceSpec,
    pub(super) twin: &'a Twin,
    pub(super) replicas: Counts,
    /// Each second's requests, which every candidate meets alike.
    pub(super) seconds: &'a [Vec<Request>],
}

/// How thresholds fared.
pub(super) struct Rehearsed {
    /// With the thresholds as they were at the end.
    pub(super) candidate: Candidate,
    /// The objective's percentile over the whole rehearsal.
    pub(super) percentile_s: f64,
}

impl Rehearsal<'_> {
    pub(super) fn run(&self, tuning: &Tuning) -> Rehearsed {
        let Self { spec, twin, replicas, seconds } = *self;
        let mut plant = Plant::new(0.0, spec, twin.replica(), replicas.ready, true, seeded(0, 2));
        // Replicas that are starting are on average halfway.
        plant.pool.model.startup_s = twin.startup_s / 2.0;
        for _ in 0..replicas.starting {
            plant.pool.start(Site::default());
        }
        plant.pool.model.startup_s = twin.startup_s;

        let capacity = Capacity {
            service_s: Some(twin.service_s),
            slots: twin.slots,
            slots_at_most: twin.slots,
            startup_s: twin.startup_s,
            ..Capacity::default()
        };
        let (mut policy, mut tally) =
            (GuardedPolicy::continuing(spec.policy, tuning), Tally::default());
        let mut current = replicas.ready + replicas.starting;
        let mut serve = |plant: &mut Plant, count, requests: &[Request]| {
            let seen = plant.run_second(count, requests, |done| {
                tally.add_request(done.latency_s + spec.network_s, done.ok)
            });
            tally.add_window(seen.violated);
            seen
        };
        for (second, requests) in seconds.iter().enumerate() {
            let seen = serve(&mut plant, current, requests);
            let outlook = Outlook { rps: seen.rps, ahead_rps: seen.rps, ..Outlook::default() };
            let now = Situation {
                now_s: (second + 1) as f64,
                current,
                spec,
                seen: &seen,
                capacity: &capacity,
                outlook: &outlook,
            };
            current = policy.decide(&now).replicas;
        }
        let (length_s, replica_s) = (seconds.len().max(1) as f64, plant.pool.integrals().replica_s);
        // A queue left at the end is the candidate's doing too.
        while plant.pool.open_requests() > 0 {
            serve(&mut plant, current, &[]);
        }
        let Measures { violation_pct, .. } = tally.measures();
        let candidate = Candidate {
            tuning: policy.tuning().unwrap_or_else(|| tuning.clone()),
            violation_pct,
            mean_replicas: replica_s / length_s,
            starts_per_hour: 3_600.0 * (plant.pool.starts() - u64::from(replicas.starting)) as f64
                / length_s,
        };
        Rehearsed {
            candidate,
            percentile_s: tally.quantile_ms(spec.objective.percentile / 100.0) / 1e3,
        }
    }
}
