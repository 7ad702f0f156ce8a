//! Settings drawn at random, as `docs/auto.md` describes them.

use std::ops::RangeInclusive;

use anyhow::Context;
use common::spec::Balancer;
use rand::{RngExt, seq::IndexedRandom};
use sim::{Pattern, Rng, Shape, Traffic, seeded};

use super::setting::{Setting, SuiteCase};

const MEAN_RPS: RangeInclusive<f64> = 10.0..=1_000.0;
const BUSY_REPLICAS: RangeInclusive<f64> = 3.0..=30.0;
const SERVICE_S: RangeInclusive<f64> = 0.005..=1.5;
/// Slots, and the cores that they share.
const REPLICAS: [(u32, Option<f64>); 7] = [
    (1, None),
    (1, None),
    (4, None),
    (16, None),
    (200, Some(1.0)),
    (200, Some(1.0)),
    (200, Some(2.0)),
];
const VARIATIONS: [f64; 4] = [0.3, 0.6, 1.0, 1.5];
const BALANCERS: [Balancer; 4] =
    [Balancer::Random, Balancer::Random, Balancer::RoundRobin, Balancer::LeastOutstanding];
const COLD_STARTS_S: [f64; 4] = [10.0, 30.0, 60.0, 120.0];
/// A percentile, and the budget of seconds; without one, a target share of requests.
const OBJECTIVES: [(f64, Option<f64>); 8] = [
    (95.0, None),
    (99.0, None),
    (99.0, None),
    (99.9, None),
    (90.0, Some(2.0)),
    (95.0, Some(1.0)),
    (95.0, Some(5.0)),
    (99.0, Some(5.0)),
];
/// The objective's latency ÷ the service time that would only just keep it.
const SLACK: RangeInclusive<f64> = 1.5..=3.0;
/// Half of the time-out.
const MAX_SLO_S: f64 = 15.0;
/// A run has about this many requests, within these minutes.
const REQUESTS: f64 = 5e6;
const MINUTES: RangeInclusive<usize> = 180..=4_320;
/// A trace longer than a year is cut there.
const MAX_TRACE_MINUTES: usize = 527_040;
const PATTERNS: [Pattern; 6] = [
    Pattern::Wave,
    Pattern::Step,
    Pattern::PredictableBursting,
    Pattern::Variations,
    Pattern::FastGrowth,
    Pattern::OnAndOff,
];
/// A pattern's highest rate ÷ its lowest.
const PATTERN_SWING: RangeInclusive<f64> = 1.5..=4.0;
const MAX_TRIES: usize = 1_000;

/// A trace as its mean rate in each minute.
pub(super) struct MinuteRates {
    name: String,
    rps: Vec<f64>,
}

impl MinuteRates {
    /// `None` if it is too short for a run.
    pub(super) fn of(name: String, traffic: &Traffic) -> Option<Self> {
        let mut rps = vec![0.0; ((traffic.duration_s() / 60.0) as usize).min(MAX_TRACE_MINUTES)];
        if let Traffic::Rates { steps, duration_s } = traffic {
            let ends_s = steps.iter().skip(1).map(|step| step.0).chain([*duration_s]);
            for (&(start_s, rate), end_s) in steps.iter().zip(ends_s) {
                let minutes = rps.iter_mut().enumerate().skip((start_s / 60.0) as usize);
                for (minute, mean) in minutes.take_while(|pair| 60.0 * (pair.0 as f64) < end_s) {
                    let from_s = 60.0 * minute as f64;
                    *mean += rate * (end_s.min(from_s + 60.0) - start_s.max(from_s)) / 60.0;
                }
            }
        } else {
            for arrival in traffic.arrivals(1) {
                rps.get_mut((arrival.time_s / 60.0) as usize)
                    .into_iter()
                    .for_each(|mean| *mean += 1.0 / 60.0);
            }
        }
        (rps.len() >= *MINUTES.start()).then_some(Self { name, rps })
    }
}

fn log_uniform(rng: &mut Rng, range: RangeInclusive<f64>) -> f64 {
    rng.random_range(range.start().ln()..=range.end().ln()).exp()
}

/// Each number has a stream of its own, so asking for more draws changes none of the earlier ones.
/// With no `traces`, the built-in patterns are used.
pub(super) fn draw(seed: u64, number: u32, traces: &[MinuteRates]) -> anyhow::Result<SuiteCase> {
    let mut rng = seeded(seed, 1_000 + u64::from(number));
    let drawn = (0..MAX_TRIES).find_map(|_| try_draw(&mut rng, number, traces));
    drawn.context("the traces have next to no requests")
}

/// A stretch of traffic with the mean `mean_rps`, and its source's name.
fn draw_rates(rng: &mut Rng, mean_rps: f64, traces: &[MinuteRates]) -> Option<MinuteRates> {
    let minutes = ((REQUESTS / mean_rps / 60.0) as usize).clamp(*MINUTES.start(), *MINUTES.end());
    let mut drawn = match traces.choose(rng) {
        Some(trace) => {
            let minutes = minutes.min(trace.rps.len());
            let first = rng.random_range(0..=trace.rps.len() - minutes);
            MinuteRates {
                name: trace.name.clone(),
                rps: trace.rps[first..first + minutes].to_vec(),
            }
        }
        None => {
            let pattern = PATTERNS.choose(rng)?;
            let traffic =
                pattern.traffic(1.0, log_uniform(rng, PATTERN_SWING), 60.0 * minutes as f64);
            MinuteRates::of(pattern.name().to_owned(), &traffic)?
        }
    };
    let scale = mean_rps * drawn.rps.len() as f64 / drawn.rps.iter().sum::<f64>();
    drawn.rps.iter_mut().for_each(|rps| *rps *= scale);
    scale.is_finite().then_some(drawn)
}

/// `None` if the figures drawn do not go together.
fn try_draw(rng: &mut Rng, number: u32, traces: &[MinuteRates]) -> Option<SuiteCase> {
    let (mean_rps, busy_replicas) = (log_uniform(rng, MEAN_RPS), log_uniform(rng, BUSY_REPLICAS));
    let (concurrency, cores) = *REPLICAS.choose(rng)?;
    let servers = cores.unwrap_or(f64::from(concurrency));
    let service_s = Some(busy_replicas * servers / mean_rps).filter(|s| SERVICE_S.contains(s))?;
    let (cv, (percentile, budget_pct)) = (*VARIATIONS.choose(rng)?, *OBJECTIVES.choose(rng)?);

    // A second with few requests is violated by one slow one, so the budget of seconds affords few.
    let slow_share = 1.0 - percentile / 100.0;
    let affordable =
        budget_pct.map_or(slow_share, |pct| pct / 100.0 * slow_share.max(1.0 / mean_rps));
    let least_slo_s = service_s * Shape::lognormal(cv * cv).quantile(1.0 - affordable);
    let slo_s = Some(least_slo_s * log_uniform(rng, SLACK)).filter(|s| *s <= MAX_SLO_S)?;

    let rates = draw_rates(rng, mean_rps, traces)?;
    let busy_at = |rps: f64| rps * service_s / servers;
    let setting = Setting {
        case: format!("{number:03} {}", rates.name),
        service_ms: 1e3 * service_s,
        cv,
        concurrency,
        cores,
        balancer: *BALANCERS.choose(rng)?,
        cold_start_s: *COLD_STARTS_S.choose(rng)?,
        slo_ms: (1e3 * slo_s).round(),
        percentile,
        budget_pct,
        max: (10.0 * busy_at(rates.rps.iter().copied().fold(0.0, f64::max))) as u32 + 10,
        initial: (3.0 * busy_at(rates.rps[0])) as u32 + 2,
    };
    let duration_s = 60.0 * rates.rps.len() as f64;
    let steps = (0..).map(|minute| 60.0 * f64::from(minute)).zip(rates.rps).collect();
    Some(SuiteCase { setting, traffic: Traffic::Rates { steps, duration_s }, peers: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_valid_and_varied_settings() {
        let settings =
            |seed| -> Vec<_> { (1..=40).map(|number| draw(seed, number, &[]).unwrap()).collect() };
        let text = |cases: &[SuiteCase]| {
            format!("{:?}", cases.iter().map(|case| &case.setting).collect::<Vec<_>>())
        };
        let cases = settings(1);
        assert!(text(&cases) == text(&settings(1)) && text(&cases) != text(&settings(2)));
        for case in &cases {
            assert_eq!(case.setting.setup(1).spec.validate(), Ok(()));
            let mean_rps = case.traffic.expected_requests() / case.traffic.duration_s();
            assert!(MEAN_RPS.contains(&mean_rps), "{mean_rps}");
        }
        let has = |kind: fn(&Setting) -> bool| cases.iter().any(|case| kind(&case.setting));
        assert!(
            has(|it| it.cores.is_some())
                && has(|it| it.budget_pct.is_none())
                && has(|it| it.concurrency == 4)
        );
    }

    #[test]
    fn rates_are_averaged_by_the_minute_and_a_short_trace_is_left_out() {
        let traffic =
            |duration_s| Traffic::Rates { steps: vec![(0.0, 10.0), (90.0, 30.0)], duration_s };
        assert_eq!(
            MinuteRates::of(String::new(), &traffic(10_800.0)).unwrap().rps[..3],
            [10.0, 20.0, 30.0]
        );
        assert!(MinuteRates::of(String::new(), &traffic(10_000.0)).is_none());
    }
}
