//! Turns the growth of a Prometheus latency histogram into reports.

mod pace;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use common::{
    config::{ScrapeConfig, ServiceConfig},
    message::TrafficReport,
};
use formats::exposition::Histogram;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{SourceKind, TelemetrySource, Tells};
use crate::fetch;
use pace::Pacer;

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const KIND: SourceKind = SourceKind {
    name: "a scraped histogram",
    tells: Tells { arrivals: false, queueing: false },
    is_configured: |config| config.scrape.is_some(),
    create: |_| Box::<Scraper>::default(),
};

#[derive(Default)]
struct Scraper {
    config: Option<ScrapeConfig>,
    ignore: Vec<String>,
    /// What has been learned since the last report. A failed scrape or a counter reset adds nothing.
    unreported: Arc<Mutex<Option<TrafficReport>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl TelemetrySource for Scraper {
    fn configure(&mut self, config: &ServiceConfig) {
        if config.scrape != self.config || config.ignore != self.ignore {
            let (ignore, pacer) = (config.ignore.clone(), Pacer::ignoring(&config.ignore));
            *self = Self { config: config.scrape.clone(), ignore, ..Self::default() };
            let start =
                |config| tokio::spawn(scrape(Arc::new(config), pacer, self.unreported.clone()));
            self.task = config.scrape.clone().map(start).map(AbortOnDropHandle::new);
        }
    }

    fn is_observing(&self) -> bool {
        self.task.is_some()
    }

    fn take_traffic(&mut self) -> Option<TrafficReport> {
        self.unreported.lock().take()
    }
}

async fn scrape(
    config: Arc<ScrapeConfig>,
    mut pacer: Pacer,
    unreported: Arc<Mutex<Option<TrafficReport>>>,
) {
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
                    pacer.add(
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
    let parse = move || {
        let all =
            Histogram::parse(&String::from_utf8_lossy(&page), &config.metric, &config.labels)?;
        anyhow::Ok(all.of_clients(config.url.parse::<hyper::Uri>()?.path()))
    };
    Ok((tokio::task::spawn_blocking(parse).await??, now))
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
        let mut traffic = TrafficReport::default();
        Pacer::default().add(&mut traffic, &page(3).since(&page(2)).unwrap(), 2.0);
        assert_eq!((traffic.arrivals, traffic.failed, traffic.concurrency), (101, 1, 3.0));
        let latency = &traffic.finished[0].latency;
        assert_eq!((latency.count(), latency.count_within(0.101).round()), (100, 80.0));
    }

    /// The traffic of each second, from a page that has `count(second)` requests of 40 units in each series.
    fn seconds(metric: &str, series: &[&str], count: fn(u32) -> u32) -> Vec<TrafficReport> {
        let page = |second| {
            let count = count(second);
            let lines = series.iter().map(|labels| {
                format!(
                    "{metric}_bucket{{{labels},le=\"25\"}} 0\n{metric}_bucket{{{labels},le=\"50\"}} {count}\n\
                     {metric}_bucket{{{labels},le=\"+Inf\"}} {count}\n{metric}_sum{{{labels}}} {}\n",
                    40 * count
                )
            });
            Histogram::parse(&lines.collect::<String>(), metric, &[].into())
                .unwrap()
                .of_clients("/own")
        };
        let mut pacer = Pacer::default();
        let traffic_of = |second| {
            let mut traffic = TrafficReport::default();
            pacer.add(&mut traffic, &page(second + 1).since(&page(second)).unwrap(), 1.0);
            traffic
        };
        (0..30).map(traffic_of).collect()
    }

    #[test]
    fn the_name_tells_the_unit() {
        let traffic = &seconds("t_milliseconds", &["code=\"200\""], |second| 20 * second)[3];
        assert!((traffic.concurrency - 0.8).abs() < 1e-9);
        assert!((0.025..0.052).contains(&traffic.finished[0].latency.quantile_s(0.95).unwrap()));
    }

    #[test]
    fn failures_are_those_of_the_proxy_and_scrapes_are_no_requests() {
        let series = [
            r#"response_code="200",grpc_response_status="0""#,
            r#"response_code="200",grpc_response_status="14""#,
            r#"status="499""#,
            r#"status="200",uri="/actuator/prometheus""#,
            r#"status="200",handler="/own""#,
        ];
        let traffic = &seconds("t_ms", &series, |second| 10 * second)[3];
        assert_eq!((traffic.arrivals, traffic.failed), (30, 20));
    }

    #[test]
    fn series_are_listed_by_their_route_label() {
        let series = [
            r#"endpoint="http",route="/export/{id}""#,
            r#"endpoint="http",route="/orders",status="200""#,
            r#"endpoint="http",route="/orders",status="500""#,
        ];
        let traffic = &seconds("t_ms", &series, |second| 10 * second)[3];
        let routes = traffic.routes.iter().map(|it| (it.route.as_str(), it.arrivals));
        assert_eq!(routes.collect::<Vec<_>>(), [("/export/*", 10), ("/orders", 20)]);
        assert_eq!((traffic.arrivals, traffic.failed), (30, 10));
    }

    #[test]
    fn a_page_that_is_flushed_now_and_then_gives_a_level_rate_but_a_burst_stays_one() {
        let arrivals = |count| -> Vec<u32> {
            seconds("t_ms", &["code=\"200\""], count).iter().map(|each| each.arrivals).collect()
        };
        assert_eq!(arrivals(|second| second / 5 * 100)[9..], [20; 21]);
        assert_eq!(arrivals(|second| second.min(9) + 100 * (second / 25))[24], 100);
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
