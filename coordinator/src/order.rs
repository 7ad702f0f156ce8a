//! What an operator can tell a service to do.

use common::{
    message::{Decision, Orders, Pin, ScheduledMinimum, Tuning},
    spec::Mode,
};
use serde::{Deserialize, Serialize};

const MAX_PIN_S: f64 = 30.0 * 86_400.0;

/// The body of `POST /api/v1/services/CLUSTER/SERVICE/orders`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Order {
    Pause,
    Resume,
    Pin {
        replicas: u32,
        for_s: f64,
    },
    Unpin,
    /// `None` goes back to the configured mode.
    Mode {
        mode: Option<Mode>,
    },
    /// Replaces the whole schedule.
    Schedule {
        spans: Vec<ScheduledMinimum>,
    },
    /// Stops the tuner's changes, at these thresholds or at those in force.
    PinThresholds {
        tuning: Option<Tuning>,
    },
    /// Goes back to the thresholds before the last change, and pins them.
    RollBackThresholds,
    UnpinThresholds,
    /// Replaces every replica, one at a time on each node, and stops if a new one fails.
    Restart,
}

impl Order {
    /// Changes `orders`, and says in words what was ordered; `Ok(None)` for an order about thresholds.
    pub(crate) fn apply(
        &self,
        orders: &mut Orders,
        latest: &Decision,
        unix_s: f64,
    ) -> Result<Option<String>, String> {
        let (min, max) = (latest.spec.min_replicas, latest.spec.max_replicas);
        let text = match self {
            Self::Pause | Self::Resume => {
                orders.paused = *self == Self::Pause;
                let count = latest.writes.then_some(latest.step.verdict.replicas);
                orders.paused_at = orders.paused_at.or(count).filter(|_| orders.paused);
                if orders.paused { "paused" } else { "resumed" }.to_owned()
            }
            Self::Pin { replicas, .. } if !(min..=max).contains(replicas) => {
                return Err(format!(
                    "{replicas} is outside the service's {min} to {max} replicas; change its configuration first"
                ));
            }
            Self::Pin { for_s, .. } if !(1.0..=MAX_PIN_S).contains(for_s) => {
                return Err("a pin lasts from 1 s to 30 days".to_owned());
            }
            Self::Pin { replicas, for_s } => {
                orders.pin = Some(Pin { replicas: *replicas, until_unix_s: unix_s + for_s });
                orders.paused_at = orders.paused.then_some(*replicas);
                format!("pinned at {replicas} replicas for {}", common::units::Seconds(*for_s))
            }
            Self::Unpin => {
                orders.pin = None;
                "unpinned the count".to_owned()
            }
            Self::Mode { mode } => {
                orders.mode = *mode;
                format!(
                    "set {} mode",
                    mode.map_or("the configured", |mode| if mode == Mode::Active {
                        "active"
                    } else {
                        "shadow"
                    })
                )
            }
            Self::Schedule { spans } => {
                for span in spans {
                    jiff::tz::TimeZone::get(&span.time_zone).map_err(|_| {
                        format!("{:?} is not a time zone, such as Europe/Vienna", span.time_zone)
                    })?;
                    if span.replicas > max {
                        return Err(format!(
                            "{} is above the service's maximum of {max} replicas",
                            span.replicas
                        ));
                    }
                }
                orders.schedule = spans.clone();
                format!("set the schedule; spans: {}", spans.len())
            }
            Self::Restart => {
                let rollout = latest.step.observation.rollout.ok_or(
                    "only replicas that agents of this release run can be restarted here; on \
                     Kubernetes use `kubectl rollout restart`, and on Heat update the stack",
                )?;
                // By the clock too, so that it still rises after the orders have been lost.
                orders.restart = (orders.restart.max(rollout.restart) + 1).max(unix_s as u64);
                "ordered a restart".to_owned()
            }
            Self::PinThresholds { .. } | Self::RollBackThresholds | Self::UnpinThresholds => {
                return Ok(None);
            }
        };
        if orders.is_sane() {
            Ok(Some(text))
        } else {
            Err("a schedule has at most 64 spans, on weekdays 1 to 7 and minutes 0 to 1440"
                .to_owned())
        }
    }
}
