//! Why a count is what it is, and what is wrong, each with the words that operators read.

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants each carry a sentence. `Unknown` stands for a newer sender's variant.
macro_rules! explained {
    ($(#[$meta:meta])* $name:ident { $($variant:ident => $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $(#[doc = $text] $variant,)*
            #[default]
            #[serde(other)]
            Unknown,
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)*
                    Self::Unknown => "Unknown",
                }
            }

            pub fn explanation(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Unknown => "a newer SimuScale sent this; upgrade to read it",
                }
            }
        }
    };
}

explained! {
    /// What settled a decision.
    Reason {
        Fits => "the count fits the load",
        Demand => "the load expected one start-up time ahead needs more replicas",
        Backlog => "requests are queueing, and more replicas clear them",
        Surplus => "fewer replicas have been enough for the whole scale-in hold",
        Idle => "no request has come for a while",
        Wake => "a request is waiting and no replica runs",
        Fixed => "the policy is a fixed count",
        Latency => "replicas × latency ÷ threshold",
        Cpu => "replicas × CPU use ÷ target",
        Concurrency => "open requests ÷ target per replica",
        Rules => "the fuzzy rules chose this step",
        Interval => "the policy's next evaluation is not due",
        Hold => "fewer replicas would do, but not yet for the whole scale-in hold",
        Settled => "the load is level, and a lower count has already proved too few",
        Learning => "nothing has yet shown what a request costs",
        NoData => "no fresh report: the count is held",
        PartialData => "some reporters are silent: no scale-in",
        WindowFilling => "the controller has not yet seen a full window: no scale-in",
        ObjectiveBroken => "requests are slow or failing: no scale-in",
        WarmingUp => "new replicas are still slow: no further scale-out until they have warmed up",
        Trial => "the service has slowed: each step must prove that it adds throughput",
        DependencySaturated => "more replicas added no throughput, so the extra ones were given back",
        Imbalance => "one replica takes most requests, which more replicas cannot cure",
        Unready => "replicas fail their readiness check, probably from overload",
        FailingStarts => "new replicas keep failing to start: the count is held",
        Minimum => "the minimum",
        Maximum => "the maximum",
        Schedule => "the scheduled minimum",
        Pinned => "an operator pinned the count",
        Paused => "an operator paused scaling",
        SetToZero => "someone set the count to 0, which stays until they raise it",
        Burning => "the budget has been burning, so the count is above what the thresholds ask for",
        Connections => "open connections ÷ max_connections",
        Conflict => "another writer keeps changing the count, so our writes are limited",
    }
}

explained! {
    /// Something that an operator should know, with its remedy.
    Condition {
        NoData => "no fresh telemetry; check the bus and the agents, or Prometheus. A sidecar's log says if clients go round it",
        PartialData => "some agents or scrape targets are silent; check their nodes",
        ClockSkew => "an agent's clock is off by more than 5 s; decisions ignore it, but check NTP",
        Failing => "more requests fail than the objective allows; check the service's log",
        OutOfReach => "even unqueued requests miss the objective, so the count follows load alone; speed the service up, relax the objective, or leave slow routes out with slo.ignore",
        DependencySaturated => "something that the replicas share is saturated; find and enlarge it",
        Imbalance => "one replica takes most requests; check sticky sessions and long-lived connections",
        Unready => "replicas that were ready fail their readiness check; look for overload, and at the check itself",
        FailingStarts => "new replicas do not become ready; check their command, image and log",
        FaultyReplica => "a replica fails where others serve, or answers nothing; it is replaced once a new one does better, so if this lasts, check what they depend on",
        RolloutStopped => "a new replica failed, so the old ones stay; see the agent's log, mend the release, then reload or run `simuscale restart`",
        Throttled => "replicas run out of CPU quota; raise their limit",
        AtMaximum => "the load needs more than replicas.max; raise it",
        NoRoom => "no node has room for the wanted replicas; add nodes or link another cluster",
        OwnedByAnother => "another autoscaler owns the target, so we only recommend; delete it to let SimuScale act",
        Conflict => "another writer keeps resetting the count; remove `replicas` from the applied manifest or template",
        SetToZero => "someone set the count to 0; raise it to resume scaling",
        CannotSize => "requests have come for a minute, but nothing shows what one costs, so the count is held; set `service_time`, `max_connections` for streams that never end, or `cpu` for the policy hpa",
        SlowRoutes => "a few routes cause much of the misses; if the objective is not meant for them, add them to slo.ignore",
        RateLimited => "replicas that have room answer 429, which counts neither as load nor as a miss; check the service's rate limits and who runs into them",
        TargetUnavailable => "the platform does not answer for the target; check that the target exists, and that its agents or its API can be reached",
    }
}
