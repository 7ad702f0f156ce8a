//! The commands that overrule the autoscaler or the tuner.

use anyhow::{Context, ensure};
use common::{
    message::{DemandTuning, ScheduledMinimum, Tuning},
    spec::Mode,
    units::Seconds,
};
use coordinator::{Order, view::ServiceView};

use super::{
    client::{Coordinator, ServiceSelector},
    text,
};

const UNSAVED: &str = "\nwarning: the order is not saved, and will not survive a restart; \
    it is saved once there is room under the coordinator's state_dir";
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(clap::Subcommand)]
pub(crate) enum OrderCommand {
    /// Stop scaling: the count stays as it is
    Pause(ServiceSelector),
    /// Scale again after `pause`
    Resume(ServiceSelector),
    /// Hold a count for a while
    Pin {
        #[command(flatten)]
        target: NamedService,
        /// The count, within the service's minimum and maximum
        replicas: u32,
        /// When the pin expires
        #[arg(long = "for", default_value = "1h")]
        duration: Seconds,
    },
    /// End a pin early
    Unpin(ServiceSelector),
    /// Switch between applying decisions and only recording them
    Mode {
        #[command(flatten)]
        target: NamedService,
        /// `active` applies decisions, `shadow` only records them, and `configured` follows the configuration again
        #[arg(value_parser = ["active", "shadow", "configured"])]
        mode: String,
    },
    /// Set higher minimums for certain local times; with no span, clear them
    Schedule {
        #[command(flatten)]
        target: NamedService,
        /// Such as "mon-fri 08:00-18:00 Europe/Vienna 6"; days may also be "sat,sun" or "daily"
        #[arg(value_parser = parse_span)]
        spans: Vec<ScheduledMinimum>,
    },
    /// Pin, roll back or release the tuner's thresholds
    #[command(subcommand)]
    Thresholds(ThresholdsCommand),
}

#[derive(clap::Subcommand)]
pub(crate) enum ThresholdsCommand {
    /// Keep the thresholds in force, or the given ones
    Pin {
        #[command(flatten)]
        target: ServiceSelector,
        /// For `auto` and `demand`: spare capacity, in standard deviations of the load
        #[arg(long, requires = "hold")]
        headroom: Option<f64>,
        /// For `auto` and `demand`: the scale-in hold
        #[arg(long, requires = "headroom")]
        hold: Option<Seconds>,
        /// For `latency`
        #[arg(long, conflicts_with = "headroom")]
        latency: Option<Seconds>,
    },
    /// Go back to the thresholds before the last change, and pin them
    Rollback(ServiceSelector),
    /// Hand the thresholds back to the tuner
    Unpin(ServiceSelector),
}

/// A service whose name cannot be left out, since another argument follows it.
#[derive(clap::Args)]
pub(crate) struct NamedService {
    /// NAME or CLUSTER/NAME
    service: String,
    #[command(flatten)]
    coordinator: Coordinator,
}

impl From<NamedService> for ServiceSelector {
    fn from(named: NamedService) -> Self {
        Self { service: Some(named.service), coordinator: named.coordinator }
    }
}

impl OrderCommand {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (target, order): (ServiceSelector, Order) = match self {
            Self::Pause(target) => (target, Order::Pause),
            Self::Resume(target) => (target, Order::Resume),
            Self::Pin { target, replicas, duration } => {
                (target.into(), Order::Pin { replicas, for_s: duration.0 })
            }
            Self::Unpin(target) => (target, Order::Unpin),
            Self::Mode { target, mode } => {
                let mode = (mode != "configured").then_some(if mode == "shadow" {
                    Mode::Shadow
                } else {
                    Mode::Active
                });
                (target.into(), Order::Mode { mode })
            }
            Self::Schedule { target, spans } => (target.into(), Order::Schedule { spans }),
            Self::Thresholds(ThresholdsCommand::Pin { target, headroom, hold, latency }) => {
                let demand = headroom.zip(hold).map(|(headroom, hold)| {
                    Tuning::Demand(DemandTuning { headroom, hold_s: hold.0 })
                });
                (
                    target,
                    Order::PinThresholds {
                        tuning: demand
                            .or(latency.map(|latency| Tuning::Latency { threshold_s: latency.0 })),
                    },
                )
            }
            Self::Thresholds(ThresholdsCommand::Rollback(target)) => {
                (target, Order::RollBackThresholds)
            }
            Self::Thresholds(ThresholdsCommand::Unpin(target)) => (target, Order::UnpinThresholds),
        };
        let give = |view: &ServiceView| {
            target
                .coordinator
                .post(view, "orders", &order)
                .with_context(|| format!("{}/{}", view.cluster, view.service))
        };
        let views: Vec<ServiceView> = target.find()?.iter().map(give).collect::<Result<_, _>>()?;
        target
            .coordinator
            .print(&views, || views.iter().map(confirmation).collect::<Vec<_>>().join("\n"))?;
        ensure!(
            views.iter().all(|view| view.acknowledged),
            "an autoscaler has not acknowledged; the order is kept, and sent when it is heard again"
        );
        Ok(())
    }
}

fn confirmation(view: &ServiceView) -> String {
    let standing = Some(text::overrulings(view).join(", ")).filter(|orders| !orders.is_empty());
    let state = if view.acknowledged { "acknowledged" } else { "queued" };
    let risk = if view.orders_unsaved { UNSAVED } else { "" };
    format!(
        "{}/{}: {state}; {}{risk}",
        view.cluster,
        view.service,
        standing.unwrap_or_else(|| "scaling on its own".to_owned())
    )
}

fn parse_span(text: &str) -> Result<ScheduledMinimum, String> {
    let parse = || {
        let [days, times, time_zone, replicas] = text.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (from, to) = times.split_once('-')?;
        Some(ScheduledMinimum {
            replicas: replicas.parse().ok()?,
            weekdays: parse_days(&days.to_lowercase())?,
            from_minute: parse_minute(from)?,
            to_minute: parse_minute(to)?,
            time_zone: time_zone.to_owned(),
        })
    };
    parse().ok_or_else(|| "write a span as \"mon-fri 08:00-18:00 Europe/Vienna 6\": days, times, time zone, replicas".to_owned())
}

fn parse_minute(time: &str) -> Option<u16> {
    let (hour, minute) = time.split_once(':')?;
    let (hour, minute) = (
        u16::from(hour.parse::<u8>().ok()?),
        u16::from(minute.parse::<u8>().ok().filter(|minute| *minute < 60)?),
    );
    Some(hour * 60 + minute).filter(|minutes| *minutes <= 24 * 60)
}

fn parse_days(days: &str) -> Option<Vec<u8>> {
    let index = |day: &str| WEEKDAYS.iter().position(|name| day.starts_with(name));
    let mut numbers = std::collections::BTreeSet::new();
    for part in days.replace("daily", "mon-sun").split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (index(first)?, index(last)?);
        numbers.extend((0..=(last + 7 - first) % 7).map(|offset| ((first + offset) % 7 + 1) as u8));
    }
    Some(numbers.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_people_write_them() {
        let span = parse_span("Fri-Monday,wed 22:30-24:00 UTC 6").unwrap();
        assert_eq!(
            (span.weekdays, span.from_minute, span.to_minute, span.replicas),
            (vec![1, 3, 5, 6, 7], 1_350, 1_440, 6)
        );
        assert_eq!(parse_span("daily 0:00-6:00 UTC 2").unwrap().weekdays.len(), 7);
        for bad in [
            "mon 08:00-18:00 6",
            "mon 08:60-18:00 UTC 6",
            "mon 08:00-25:00 UTC 6",
            "someday 08:00-18:00 UTC 6",
        ] {
            assert!(parse_span(bad).is_err(), "{bad}");
        }
    }
}
