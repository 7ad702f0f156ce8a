//! An operator's standing orders for one service.

use serde::{Deserialize, Serialize};

use super::{MAX_COUNTER, MAX_UNIX_S, Message, up_to};
use crate::{
    Name,
    spec::{MAX_REPLICAS, Mode},
};

const MINUTES_PER_DAY: u16 = 1_440;

/// Absolute, and repeated until a [`Decision`](super::Decision) carries its version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    pub cluster: Name,
    pub service: Name,
    pub version: u64,
    pub orders: Orders,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The count stays as it is.
    pub paused: bool,
    /// The count that the pause holds. Agents have no platform that would remember it for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<u32>,
    pub pin: Option<Pin>,
    /// Replaces the configured mode.
    pub mode: Option<Mode>,
    pub schedule: Vec<ScheduledMinimum>,
    /// Rises with each restart that is ordered. Replicas that began under a lower one are replaced.
    #[serde(default)]
    pub restart: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub replicas: u32,
    pub until_unix_s: f64,
}

/// A higher minimum at certain local times. A span that ends before it begins runs past midnight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledMinimum {
    pub replicas: u32,
    /// The days on which the span begins; Monday is 1, Sunday 7.
    pub weekdays: Vec<u8>,
    pub from_minute: u16,
    pub to_minute: u16,
    /// An IANA name, such as `Europe/Vienna`.
    pub time_zone: String,
}

impl ScheduledMinimum {
    pub fn applies_at(&self, weekday: u8, minute: u16) -> bool {
        let begun_today = self.weekdays.contains(&weekday) && minute >= self.from_minute;
        if self.from_minute < self.to_minute {
            return begun_today && minute < self.to_minute;
        }
        let yesterday = (weekday + 5) % 7 + 1;
        begun_today || (self.weekdays.contains(&yesterday) && minute < self.to_minute)
    }
}

impl Orders {
    pub fn is_sane(&self) -> bool {
        let span_is_sane = |span: &ScheduledMinimum| {
            span.replicas <= MAX_REPLICAS
                && (1..=7).contains(&span.weekdays.len())
                && span.weekdays.iter().all(|day| (1..=7).contains(day))
                && span.from_minute.max(span.to_minute) <= MINUTES_PER_DAY
                && span.time_zone.len() <= 64
        };
        self.pin
            .is_none_or(|pin| pin.replicas <= MAX_REPLICAS && up_to(MAX_UNIX_S, [pin.until_unix_s]))
            && self.paused_at <= Some(MAX_REPLICAS)
            && self.restart < MAX_COUNTER
            && self.schedule.len() <= 64
            && self.schedule.iter().all(span_is_sane)
    }
}

impl Message for Overrides {
    fn subject(&self) -> String {
        format!("simuscale.control.{}.overrides.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.version < MAX_COUNTER && self.orders.is_sane()
    }
}
