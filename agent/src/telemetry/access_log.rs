//! Follows a proxy's access log, and turns its lines into reports.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use common::{
    config::{AccessLogConfig, ServiceConfig},
    message::{Cohort, Source, TrafficReport},
};
use formats::access_line::{AccessFormat, AccessLine};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{SourceKind, TelemetrySource, Tells, followed_file::FollowedFile};
use crate::routes::RouteTable;

const POLL: Duration = Duration::from_millis(100);
/// A proxy also logs its reloads and its servers' states, so a few other lines mean nothing.
const UNREADABLE_IN_A_ROW: u32 = 20;
/// Logs have whole milliseconds, so 0 stands for less than half of one.
const LEAST_LATENCY_S: f64 = 0.000_25;

pub(super) const KIND: SourceKind = SourceKind {
    name: "an access log",
    tells: Tells { arrivals: false, queueing: false },
    is_configured: |config| config.access_log.is_some(),
    create: |_| Box::<AccessLogSource>::default(),
};

#[derive(Default)]
struct AccessLogSource {
    config: Option<AccessLogConfig>,
    ignore: Vec<String>,
    unreported: Arc<Mutex<Option<TrafficReport>>>,
    task: Option<AbortOnDropHandle<()>>,
}

struct LogFollower {
    file: FollowedFile,
    format: AccessFormat,
    routes: RouteTable<()>,
    last_read: Instant,
    unreadable_in_a_row: u32,
}

/// The part of a change of configuration that can fail.
pub(crate) fn check(config: &ServiceConfig) -> anyhow::Result<()> {
    let follower = config.access_log.as_ref().map(LogFollower::new).transpose();
    follower.map(drop).map_err(|error| anyhow::anyhow!("access_log.{error}"))
}

impl TelemetrySource for AccessLogSource {
    fn configure(&mut self, config: &ServiceConfig) {
        if config.access_log != self.config || config.ignore != self.ignore {
            let ignore = config.ignore.clone();
            *self = Self { config: config.access_log.clone(), ignore, ..Self::default() };
            let follower = config.access_log.as_ref().and_then(|log| LogFollower::new(log).ok());
            let start = |mut follower: LogFollower| {
                follower.routes.set_ignore(&config.ignore);
                tokio::spawn(follow(follower, config.name.clone(), self.unreported.clone()))
            };
            self.task = follower.map(start).map(AbortOnDropHandle::new);
        }
    }

    fn is_observing(&self) -> bool {
        self.task.is_some()
    }

    fn take_traffic(&mut self) -> Option<TrafficReport> {
        self.unreported.lock().take()
    }
}

async fn follow(
    mut follower: LogFollower,
    service: common::Name,
    unreported: Arc<Mutex<Option<TrafficReport>>>,
) {
    let mut failures = 0_u64;
    loop {
        let unreported = unreported.clone();
        let read = move || (follower.read_into(&unreported), follower);
        let Ok((result, returned)) = tokio::task::spawn_blocking(read).await else { return };
        follower = returned;
        failures = if result.is_ok() { 0 } else { failures + 1 };
        // A file is missing for a moment in each rotation.
        if let Some(error) = result.err().filter(|_| failures >= 8 && failures.is_power_of_two()) {
            tracing::warn!(%service, "cannot follow the access log: {error:#}");
        }
        sleep(POLL).await;
    }
}

impl LogFollower {
    fn new(config: &AccessLogConfig) -> anyhow::Result<Self> {
        Ok(Self {
            file: FollowedFile::new(config.path.clone()),
            format: AccessFormat::new(&config.format, &config.only)?,
            routes: RouteTable::default(),
            last_read: Instant::now(),
            unreadable_in_a_row: 0,
        })
    }

    /// Adds nothing if the log cannot be read or understood, since that is not the same as no requests.
    fn read_into(&mut self, unreported: &Mutex<Option<TrafficReport>>) -> anyhow::Result<()> {
        let interval_s =
            std::mem::replace(&mut self.last_read, Instant::now()).elapsed().as_secs_f64();
        let (mut failed, mut added_s) = (0_u32, 0.0);
        self.file.read(|line| match self.format.read(line) {
            AccessLine::Unreadable => {
                self.unreadable_in_a_row = self.unreadable_in_a_row.saturating_add(1)
            }
            AccessLine::Unwanted => self.unreadable_in_a_row = 0,
            AccessLine::Request { path, latency_s, is_failure } => {
                self.unreadable_in_a_row = 0;
                let index = self.routes.arrive(path);
                let route = &mut self.routes[index];
                route.note_latency(1.0, latency_s);
                added_s += latency_s;
                if is_failure {
                    failed = failed.saturating_add(1);
                } else {
                    Cohort::entry(&mut route.traffic.finished, 0)
                        .record(latency_s.max(LEAST_LATENCY_S));
                }
            }
        })?;
        ensure!(
            self.unreadable_in_a_row < UNREADABLE_IN_A_ROW,
            "its lines do not match access_log.format; nginx must log $request_time, and HAProxy needs `option httplog`"
        );
        let mut unreported = unreported.lock();
        let traffic = unreported.get_or_insert_default();
        let request_s = traffic.concurrency * traffic.interval_s + added_s;
        traffic.failed = traffic.failed.saturating_add(failed);
        self.routes.take().into_iter().for_each(|route| traffic.add_route(route));
        // Like a histogram, a log counts requests as they end and knows no queue.
        traffic.source = Source::Scrape;
        traffic.interval_s += interval_s.max(1e-3);
        traffic.concurrency = request_s / traffic.interval_s;
        traffic.in_flight = traffic.concurrency.round() as u32;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use common::config::Config;

    use super::*;

    #[test]
    fn a_quiet_log_is_no_requests_and_one_in_another_format_is_unknown() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "[[service]]\nname = 'api'\naccess_log = {{ path = {:?}, format = '$status $request_time' }}",
            log.path()
        );
        let config = Config::from_toml(&text, "".as_ref()).unwrap().services.remove(0);
        let mut follower = LogFollower::new(&config.access_log.unwrap()).unwrap();
        let mut counts_after = |lines: &str| {
            let unreported = Mutex::default();
            log.write_all(lines.as_bytes()).unwrap();
            follower.read_into(&unreported).ok();
            unreported.into_inner().map(|traffic: TrafficReport| (traffic.arrivals, traffic.failed))
        };
        assert_eq!(counts_after(""), Some((0, 0)));
        assert_eq!(counts_after("200 0.100\nreloaded\n502 0.000\n"), Some((2, 1)));
        assert_eq!(counts_after(&"200 -\n".repeat(30)), None);
        assert_eq!(counts_after(""), None);
        assert_eq!(counts_after("200 0.100\n"), Some((1, 0)));
    }
}
