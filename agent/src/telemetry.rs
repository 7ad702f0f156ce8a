//! Where a service's requests are learned of. A source is one file here, and one entry in [`KINDS`].

mod access_log;
mod followed_file;
mod proxy;
mod scrape;

use std::sync::Arc;

use common::{config::ServiceConfig, message::TrafficReport};

pub(crate) use access_log::check as check_access_log;

use crate::proxy::Proxy;

/// Best first. Where several observe a service, only the first reports, so that no request counts twice.
const KINDS: [SourceKind; 3] = [proxy::KIND, access_log::KIND, scrape::KIND];

/// One way to learn of one service's requests.
trait TelemetrySource: Send + Sync {
    /// Starts, changes or stops observing, as the configuration asks.
    fn configure(&mut self, config: &ServiceConfig);

    fn is_observing(&self) -> bool;

    /// What happened since the last call. `None` is traffic that is unknown, which is not zero.
    fn take_traffic(&mut self) -> Option<TrafficReport>;
}

struct SourceKind {
    name: &'static str,
    tells: Tells,
    is_configured: fn(&ServiceConfig) -> bool,
    /// The source observes nothing until it is configured.
    create: fn(&Arc<Proxy>) -> Box<dyn TelemetrySource>,
}

/// What a source can tell besides the number of requests and their latencies.
struct Tells {
    /// Requests as they begin, so that an overload shows before any of them ends.
    arrivals: bool,
    /// How busy each request found its replica, which parts the service time from the queueing.
    queueing: bool,
}

impl Tells {
    fn blind_spots(&self) -> Vec<&'static str> {
        let all = [
            (self.arrivals, "requests until they end"),
            (self.queueing, "queueing apart from work"),
        ];
        all.into_iter().filter(|(is_told, _)| !is_told).map(|(_, what)| what).collect()
    }
}

/// One source of each of [`KINDS`], for one service.
pub(crate) struct Telemetry {
    sources: Vec<Box<dyn TelemetrySource>>,
}

impl Telemetry {
    pub(crate) fn is_configured(config: &ServiceConfig) -> bool {
        KINDS.iter().any(|kind| (kind.is_configured)(config))
    }

    pub(crate) fn new(proxy: &Arc<Proxy>) -> Self {
        Self { sources: KINDS.iter().map(|kind| (kind.create)(proxy)).collect() }
    }

    pub(crate) fn configure(&mut self, config: &ServiceConfig) {
        for source in &mut self.sources {
            source.configure(config);
        }
        let Some(kind) = KINDS.iter().find(|kind| (kind.is_configured)(config)) else { return };
        let blind_spots = kind.tells.blind_spots();
        if !blind_spots.is_empty() {
            let (name, unseen) = (kind.name, blind_spots.join(", nor "));
            tracing::info!(service = %config.name, "timings come from {name}, which does not see {unseen}");
        }
    }

    pub(crate) fn take_traffic(&mut self) -> Option<TrafficReport> {
        let mut reported = None;
        for source in &mut self.sources {
            // Every source is emptied, so that one that takes over brings no backlog.
            let traffic = source.take_traffic();
            if source.is_observing() {
                reported.get_or_insert(traffic);
            }
        }
        reported.flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Steady {
        is_observing: bool,
        arrivals: Option<u32>,
    }

    impl TelemetrySource for Steady {
        fn configure(&mut self, _: &ServiceConfig) {}

        fn is_observing(&self) -> bool {
            self.is_observing
        }

        fn take_traffic(&mut self) -> Option<TrafficReport> {
            self.arrivals.map(|arrivals| TrafficReport { arrivals, ..TrafficReport::default() })
        }
    }

    #[test]
    fn the_first_source_that_observes_reports_even_when_it_is_blind() {
        let reported = |sources: [(bool, Option<u32>); 2]| {
            let boxed = |(is_observing, arrivals)| Box::new(Steady { is_observing, arrivals }) as _;
            let mut telemetry = Telemetry { sources: sources.map(boxed).into() };
            telemetry.take_traffic().map(|traffic| traffic.arrivals)
        };
        assert_eq!(reported([(true, Some(1)), (true, Some(2))]), Some(1));
        assert_eq!(reported([(false, Some(0)), (true, Some(2))]), Some(2));
        assert_eq!(reported([(true, None), (true, Some(2))]), None);
    }
}
