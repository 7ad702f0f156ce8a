//! A simulated Prometheus: of all that a gateway reports, it keeps a latency histogram and the CPU.

use common::{Buckets, message::Report};
use control::HistogramReading;
use twin::pool::Finished;

/// The default buckets of Prometheus' client libraries and of ingress-nginx.
const EDGES_S: [f64; 12] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];

/// The growth of each series since the last scrape.
#[derive(Default)]
pub(crate) struct Scraper {
    interval_s: u32,
    seconds: u32,
    succeeded: [f64; EDGES_S.len()],
    failed: f64,
    request_s: f64,
    /// The sum of the replicas' CPU shares in each second, and how many they were.
    cpu: (f64, f64),
}

impl Scraper {
    pub(crate) fn new(interval_s: u32) -> Self {
        Self { interval_s, ..Self::default() }
    }

    pub(crate) fn record(&mut self, done: &Finished) {
        self.request_s += done.latency_s;
        if done.ok {
            self.succeeded[EDGES_S.partition_point(|edge_s| *edge_s < done.latency_s)] += 1.0;
        } else {
            self.failed += 1.0;
        }
    }

    /// Ends the second that `report` is about, of which it reads only the CPU.
    pub(crate) fn end_second(&mut self, report: &Report) -> Option<HistogramReading> {
        let replicas = report.runner.iter().flat_map(|runner| &runner.replicas);
        for share in replicas.filter_map(|replica| replica.usage.cpu_share()) {
            self.cpu = (self.cpu.0 + share, self.cpu.1 + 1.0);
        }
        self.seconds += 1;
        if self.seconds < self.interval_s {
            return None;
        }
        let (growth, interval_s) =
            (std::mem::replace(self, Self::new(self.interval_s)), f64::from(self.interval_s));
        let cumulative = growth.succeeded.iter().scan(0.0, |sum, count| {
            *sum += count / interval_s;
            Some(*sum)
        });
        Some(HistogramReading {
            interval_s,
            age_s: 0.0,
            succeeded: Buckets::new(EDGES_S.into_iter().zip(cumulative)),
            failed_rps: growth.failed / interval_s,
            concurrency: growth.request_s / interval_s,
            cpu_share: (growth.cpu.1 > 0.0).then(|| growth.cpu.0 / growth.cpu.1),
            ..HistogramReading::default()
        })
    }
}
