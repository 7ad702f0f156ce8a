//! Turns the growth of a Prometheus latency histogram into reports.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use common::{
    config::{ScrapeConfig, ServiceConfig},
    message::{Cohort, Source, Traffic},
};
use formats::exposition::Histogram;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{SourceKind, TelemetrySource, Tells};
use crate::fetch;

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
/// A bucket's requests are spread evenly over this many times within it.
const POINTS_PER_BUCKET: u32 = 16;

pub(super) const KIND: SourceKind = SourceKind {
    name: "a scraped histogram",
    tells: Tells { arrivals: false, queueing: false },
    is_configured: |config| config.scrape.is_some(),
    create: |_| Box::<Scraper>::default(),
};

#[derive(Default)]
struct Scraper {
    config: Option<ScrapeConfig>,
    /// What has been learned since the last report. A failed scrape or a counter reset adds nothing.
    unreported: Arc<Mutex<Option<Traffic>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl TelemetrySource for Scraper {
    fn configure(&mut self, config: &ServiceConfig) {
        if config.scrape != self.config {
            *self = Self { config: config.scrape.clone(), ..Self::default() };
            let start = |config| tokio::spawn(scrape(Arc::new(config), self.unreported.clone()));
            self.task = config.scrape.clone().map(start).map(AbortOnDropHandle::new);
        }
    }

    fn is_observing(&self) -> bool {
        self.task.is_some()
    }

    fn take_traffic(&mut self) -> Option<Traffic> {
        self.unreported.lock().take()
    }
}

async fn scrape(config: Arc<ScrapeConfig>, unreported: Arc<Mutex<Option<Traffic>>>) {
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut last, mut failures) = (None::<(Histogram, Instant)>, 0_u64);
    loop {
        ticks.tick().await;
        match read(config.clone()).await {
            Ok((histogram, now)) => {
                if let Some((before, then)) = &last
                    && let Some(growth) = histogram.since(before)
                {
                    add(
                        unreported.lock().get_or_insert_default(),
                        &growth,
                        (now - *then).as_secs_f64(),
                    );
                }
                (last, failures) = (Some((histogram, now)), 0);
            }
            Err(error) => {
                (last, failures) = (None, failures + 1);
                if failures.is_power_of_two() {
                    tracing::warn!(metric = config.metric, failures, "cannot scrape: {error:#}");
                }
            }
        }
    }
}

async fn read(config: Arc<ScrapeConfig>) -> anyhow::Result<(Histogram, Instant)> {
    let page = timeout(TIMEOUT, fetch::get(&config.url)).await??;
    let now = Instant::now();
    let parse =
        move || Histogram::parse(&String::from_utf8_lossy(&page), &config.metric, &config.labels);
    Ok((tokio::task::spawn_blocking(parse).await??, now))
}

fn add(traffic: &mut Traffic, growth: &Histogram, interval_s: f64) {
    let mut request_s = traffic.concurrency * traffic.interval_s;
    traffic.source = Source::Scrape;
    traffic.interval_s += interval_s.max(1e-3);
    traffic.finished.resize_with(1, Cohort::default);
    for series in growth.series() {
        let mut spread_s = 0.0;
        for (from_s, to_s, count) in series.buckets() {
            traffic.arrivals = traffic.arrivals.saturating_add(count);
            spread_s += f64::from(count) * (from_s + to_s) / 2.0;
            if series.is_failure {
                traffic.failed = traffic.failed.saturating_add(count);
                continue;
            }
            let points = count.min(POINTS_PER_BUCKET);
            for point in 0..points {
                let time_s =
                    from_s + (to_s - from_s) * (f64::from(point) + 0.5) / f64::from(points);
                traffic.finished[0]
                    .latency
                    .record_many(time_s, count / points + u32::from(point < count % points));
            }
        }
        request_s += series.sum_s.unwrap_or(spread_s);
    }
    // Little's law.
    traffic.concurrency = request_s / traffic.interval_s;
    traffic.in_flight = traffic.concurrency.round() as u32;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(scale: u32) -> Histogram {
        let text = format!(
            "# TYPE t histogram\n\
             t_bucket{{app=\"a\",code=\"200\",le=\"0.1\"}} {}\n\
             t_bucket{{app=\"a\",code=\"200\",le=\"0.2\"}} {} 1700000000\n\
             t_bucket{{le=\"+Inf\", app=\"a\", code=\"200\",}} {1}.0 # {{trace=\"x\"}} 0.1\n\
             t_sum{{app=\"a\",code=\"200\"}} {}\n\
             t_bucket{{app=\"a\",code=\"503\",path=\"/\\\"}},\",le=\"+Inf\"}} {scale}\n\
             t_sum{{app=\"a\",code=\"503\",path=\"/\\\"}},\"}} 0\n\
             t_bucket{{app=\"b\",le=\"+Inf\"}} {scale}000\n\
             t_other_bucket{{app=\"a\",le=\"+Inf\"}} {scale}000\n",
            80 * scale,
            100 * scale,
            6 * scale,
        );
        Histogram::parse(&text, "t", &[("app".into(), "a".into())].into()).unwrap()
    }

    #[test]
    fn growth_of_the_chosen_series_becomes_traffic() {
        let mut traffic = Traffic::default();
        add(&mut traffic, &page(3).since(&page(2)).unwrap(), 2.0);
        assert_eq!((traffic.arrivals, traffic.failed, traffic.concurrency), (101, 1, 3.0));
        let latency = &traffic.finished[0].latency;
        assert_eq!((latency.count(), latency.count_within(0.101).round()), (100, 80.0));
    }

    #[test]
    fn a_counter_reset_is_unknown() {
        assert!(page(1).since(&page(2)).is_none());
    }

    #[test]
    fn a_page_without_the_histogram_or_with_a_bad_count_is_an_error() {
        for text in
            ["<html>", "t_bucket{le=\"1\"} NaN", "t_bucket{le=\"1\"} -1", "t_bucket{le=\"1} 1"]
        {
            assert!(Histogram::parse(text, "t", &[].into()).is_err(), "{text}");
        }
        assert!(Histogram::parse("# TYPE t histogram\n", "t", &[].into()).is_ok());
    }
}
