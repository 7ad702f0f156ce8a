//! Decisions cut down for history, and how those that were missed are fetched.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Counts, Decision, Judged, MAX_COUNTER, MAX_REQUESTS, MAX_TIME_S, Message, Sight, Stamp,
    Verdict, up_to,
};
use crate::{Name, spec::ServiceSpec};

/// The most that an autoscaler sends in one backfill.
pub const DIGESTS_PER_BACKFILL: usize = 300;

/// A decision cut down to what history keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub sequence: u64,
    pub uptime_s: f64,
    /// `None` while blind.
    pub rps: Option<f64>,
    pub failed_rps: f64,
    /// The objective's percentile of this second's successful requests.
    pub percentile_s: Option<f64>,
    pub violated: Option<bool>,
    pub service_s: Option<f64>,
    pub counts: Counts,
    pub verdict: Verdict,
}

/// A digest as it is sent and stored, with what an objective on requests needs of its second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JudgedDigest {
    #[serde(flatten)]
    pub digest: Digest,
    #[serde(default)]
    pub judged_requests: f64,
    #[serde(default)]
    pub slow_requests: f64,
    /// Set under an objective on requests: the latency by which they were judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_latency_s: Option<f64>,
}

impl From<Digest> for JudgedDigest {
    fn from(digest: Digest) -> Self {
        Self { digest, judged_requests: 0.0, slow_requests: 0.0, request_latency_s: None }
    }
}

impl JudgedDigest {
    /// The latency of the account that this second belongs to. A blind second belongs to none.
    pub fn accounted_latency_s(&self) -> Option<f64> {
        self.request_latency_s.filter(|_| self.digest.rps.is_some() || self.judged_requests > 0.0)
    }

    /// Like [`Observation::judged`], but nothing if it was judged by another latency than `spec`'s.
    pub fn judged(&self, spec: &ServiceSpec) -> Judged {
        let violated = self.digest.violated;
        match (self.request_latency_s, spec.counts_requests()) {
            (Some(latency_s), true) if latency_s == spec.objective.latency_s => {
                Judged { units: self.judged_requests, bad: self.slow_requests }
            }
            (None, false) => Judged::of_second(violated),
            _ => Judged::default(),
        }
    }
}

/// The coordinator asks for decisions that it missed, both ends included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resend {
    pub cluster: Name,
    pub service: Name,
    pub boot_id: u32,
    pub first_sequence: u64,
    pub last_sequence: u64,
}

/// The answer to a [`Resend`]: the earliest of the asked decisions that the autoscaler still has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackfillOf<D> {
    pub cluster: Name,
    pub service: Name,
    pub stamp: Stamp,
    pub digests: Vec<D>,
}

pub type JudgedBackfill = BackfillOf<JudgedDigest>;
/// The same message without its counts of requests.
pub type Backfill = BackfillOf<Digest>;

impl Decision {
    pub fn judged_digest(&self) -> JudgedDigest {
        let (spec, seen) = (&self.spec, &self.step.observation);
        JudgedDigest {
            digest: self.digest(),
            judged_requests: seen.judged_requests,
            slow_requests: seen.slow_requests,
            request_latency_s: spec.counts_requests().then_some(spec.objective.latency_s),
        }
    }

    pub fn digest(&self) -> Digest {
        let seen = &self.step.observation;
        Digest {
            sequence: self.stamp.sequence,
            uptime_s: self.stamp.uptime_s,
            rps: (seen.sight != Sight::Blind).then_some(seen.rps),
            failed_rps: seen.failed_rps,
            percentile_s: seen
                .latency
                .quantile_s(self.spec.objective.percentile / 100.0)
                .map(|s| s + self.spec.network_s),
            violated: seen.violated,
            service_s: self.step.capacity.service_s,
            counts: seen.replicas,
            verdict: self.step.verdict.clone(),
        }
    }
}

impl Message for Resend {
    fn subject(&self) -> String {
        format!("simuscale.control.{}.resend.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.first_sequence <= self.last_sequence
    }
}

impl<D> Message for BackfillOf<D>
where
    D: Clone + Into<JudgedDigest> + Serialize + DeserializeOwned,
{
    fn subject(&self) -> String {
        format!("simuscale.decision.{}.backfill.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        let digest_is_sane = |given: &D| {
            let JudgedDigest { digest, judged_requests, slow_requests, request_latency_s } =
                given.clone().into();
            up_to(self.stamp.uptime_s, [digest.uptime_s])
                && up_to(MAX_REQUESTS, [judged_requests, slow_requests])
                && up_to(MAX_TIME_S, request_latency_s)
                && up_to(MAX_REQUESTS, digest.rps.into_iter().chain([digest.failed_rps]))
                && up_to(MAX_TIME_S, digest.percentile_s.into_iter().chain(digest.service_s))
                && digest.sequence < MAX_COUNTER
                && digest.counts.is_sane()
                && digest.verdict.is_sane()
        };
        self.stamp.is_sane() && self.digests.iter().all(digest_is_sane)
    }
}
