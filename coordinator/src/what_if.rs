//! Answers by simulation: a service's recent traffic on its twin, under other settings and policies.

use common::spec::{Mode, Policy, ServiceSpec};
use formats::history::{PeriodTotals, SeenSecond};
use sim::Setup;
use twin::{Measures, Traffic, Twin};

use crate::view::{Period, Question, Simulated, WhatIfAnswer};

pub(crate) const MAX_SPAN_S: f64 = 3_600.0;
/// Decisions are only about a second apart, so the span may hold more rows than seconds.
pub(crate) const MAX_ROWS: u32 = 2 * MAX_SPAN_S as u32;
/// Older seconds are left out beyond this many requests, so that an answer takes seconds at most.
const MAX_REQUESTS: f64 = 500_000.0;
const MAX_LOAD_FACTOR: f64 = 100.0;
const MAX_REPLICAS: u32 = 5_000;
const STOCK_HPA: Policy = Policy::Hpa { target: 0.7, down_window_s: 300.0 };

/// `seconds` come oldest first.
pub(crate) fn answer(
    question: Question,
    spec: &ServiceSpec,
    twin: &Twin,
    seconds: &[SeenSecond],
) -> Result<WhatIfAnswer, String> {
    let load_factor = question.load_factor.unwrap_or(1.0);
    if !(0.01..=MAX_LOAD_FACTOR).contains(&load_factor) {
        return Err("load_factor: give 0.01 to 100".to_owned());
    }
    let mut spec = ServiceSpec { mode: Mode::Active, ..spec.clone() };
    spec.objective.latency_s = question.latency_s.unwrap_or(spec.objective.latency_s);
    spec.objective.budget =
        question.budget_pct.map_or(spec.objective.budget, |percent| percent / 100.0);
    spec.max_replicas = question.max_replicas.unwrap_or(spec.max_replicas).min(MAX_REPLICAS);
    spec.timeout_s = spec.timeout_s.min(300.0);
    spec.validate()?;

    let mut requests = 0.0;
    let affordable = seconds.iter().rev().take_while(|second| {
        requests += second.rps * load_factor;
        requests <= MAX_REQUESTS
    });
    let seconds = &seconds[seconds.len() - affordable.count()..];
    let first = seconds.first().ok_or(
        "there is no traffic to replay, or more in one second than the limit of 500,000 requests",
    )?;
    let traffic = if load_factor == 1.0 {
        Traffic::Counts {
            per_second: seconds.iter().map(|second| second.rps.round() as u32).collect(),
        }
    } else {
        // Scaled counts would scale their noise too, so other loads are drawn around five-second means.
        let mean_rps = |chunk: &[SeenSecond]| {
            chunk.iter().map(|second| second.rps).sum::<f64>() / chunk.len() as f64
        };
        let steps = seconds
            .chunks(5)
            .enumerate()
            .map(|(index, chunk)| (5.0 * index as f64, load_factor * mean_rps(chunk)));
        Traffic::Rates { steps: steps.collect(), duration_s: seconds.len() as f64 }
    };

    let initial = (first.totals.replica_s * load_factor).ceil() as u32;
    let simulate = |policy: Policy| {
        let spec = ServiceSpec { policy, ..spec.clone() };
        let setup = Setup {
            spec,
            replica: twin.replica(),
            service_time: twin.service_time(),
            initial,
            seed: 1,
            wants_latencies: false,
        };
        let Measures { violation_pct, mean_replicas, peak_replicas, p95_ms, .. } =
            sim::run(&setup, &traffic, |_| {});
        Simulated {
            policy: policy.to_string(),
            violation_pct,
            mean_replicas,
            peak_replicas,
            p95_ms,
        }
    };
    let budget_pct = 100.0 * spec.objective.budget;
    let counts: Vec<u32> = (spec.min_replicas.max(1)..spec.max_replicas).collect();
    let too_few =
        counts.partition_point(|count| simulate(Policy::Fixed(*count)).violation_pct > budget_pct);
    let fixed = Policy::Fixed(counts.get(too_few).copied().unwrap_or(spec.max_replicas));
    Ok(WhatIfAnswer {
        requests: traffic.expected_requests() as u64,
        budget_pct,
        observed: Period::of(
            &seconds.iter().fold(PeriodTotals::default(), |sum, second| sum.plus(&second.totals)),
        ),
        simulated: [spec.policy, fixed, STOCK_HPA].map(simulate),
    })
}
