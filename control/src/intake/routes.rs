//! Requests by route: which of them are judged, which routes miss the objective, and how the mix shifts.

use std::{borrow::Cow, collections::BTreeMap};

use common::{
    Sketch,
    message::{Cohort, RouteTraffic, TrafficReport},
    route,
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

const MAX_ROUTES: usize = 512;
const PRESENT_MEMORY_S: f64 = 3.0;
const PAST_MEMORY_S: f64 = 180.0;
/// A route is named if it has this many misses, and misses this many times as often as the others.
const LEAST_MISSES: f64 = 5.0;
const LEAST_CONTRAST: f64 = 5.0;
/// Together the named routes have at least this share of the misses. Those that wait behind them have the rest.
const LEAST_SHARE_OF_MISSES: f64 = 0.1;
/// Misses matter from this part of the share that the objective allows.
const LEAST_SHARE_OF_ALLOWED: f64 = 0.1;
const MAX_NAMED: usize = 3;

/// The part of a report that the objective is about.
pub(super) struct Judging<'a> {
    pub(super) arrivals: f64,
    pub(super) finished: Cow<'a, [Cohort]>,
    pub(super) unqueued: Cow<'a, Sketch>,
    /// Streams that stalled or broke after their first byte.
    pub(super) spoiled: f64,
}

fn is_judged(traffic: &RouteTraffic, spec: &ServiceSpec) -> bool {
    route::first_match(&spec.ignore, &traffic.route).is_none()
}

fn spoiled(traffic: &RouteTraffic, spec: &ServiceSpec) -> f64 {
    let gaps = &traffic.longest_gaps;
    let stalled = spec.chunk_gap_s.map(|gap_s| gaps.count() as f64 - gaps.count_within(gap_s));
    f64::from(traffic.broken) + stalled.unwrap_or(0.0)
}

impl<'a> Judging<'a> {
    /// `limited` of the report's refusals are a rate limit's.
    pub(super) fn of(traffic: &'a TrafficReport, spec: &ServiceSpec, limited: f64) -> Self {
        let judged = || traffic.routes.iter().filter(|route| is_judged(route, spec));
        let spoiled = judged().map(|route| spoiled(route, spec)).sum();
        if judged().count() == traffic.routes.len() {
            return Self {
                arrivals: (f64::from(traffic.arrivals) - limited).max(0.0),
                finished: Cow::Borrowed(&traffic.finished),
                unqueued: Cow::Borrowed(&traffic.unqueued),
                spoiled,
            };
        }
        let mut sum = TrafficReport::default();
        judged().for_each(|route| sum.add_route(route.clone()));
        let refused = |routes: &[RouteTraffic]| -> f64 {
            routes.iter().map(|route| f64::from(route.refused)).sum()
        };
        let limited = limited * refused(&sum.routes) / refused(&traffic.routes).max(1.0);
        Self {
            arrivals: (f64::from(sum.arrivals) - limited).max(0.0),
            finished: Cow::Owned(sum.finished),
            unqueued: Cow::Owned(sum.unqueued),
            spoiled,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct RouteLedger(BTreeMap<String, Record>);

/// Sums of requests that fade, the first within seconds and the others within minutes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Record {
    present: f64,
    past: f64,
    /// Those that have ended late. One that is still open, or has failed, is not the route's own slowness.
    missed: f64,
    /// `None` for a route that is no load.
    work_s: Option<f64>,
}

impl RouteLedger {
    pub(super) fn add(&mut self, traffic: &TrafficReport, spec: &ServiceSpec) {
        for each in &traffic.routes {
            if self.0.len() >= MAX_ROUTES && !self.0.contains_key(&each.route) {
                continue;
            }
            let late = each.finished.iter().map(|Cohort { latency, .. }| {
                latency.count() as f64 - latency.count_within(spec.measured_limit_s())
            });
            let record = self.0.entry(each.route.clone()).or_default();
            let admitted = f64::from(each.arrivals.saturating_sub(each.refused));
            record.present += admitted;
            record.past += admitted;
            record.missed += late.sum::<f64>() + spoiled(each, spec);
            record.work_s = each.work_s;
        }
    }

    /// Returns a request's work in the present mix ÷ that in the past one, if there is a mix.
    pub(super) fn end_second(&mut self) -> Option<f64> {
        self.0.retain(|_, record| {
            record.present *= 1.0 - 1.0 / PRESENT_MEMORY_S;
            record.past *= 1.0 - 1.0 / PAST_MEMORY_S;
            record.missed *= 1.0 - 1.0 / PAST_MEMORY_S;
            record.past > 0.5
        });
        let timed = || self.0.values().filter_map(|record| Some((record, record.work_s?)));
        let mean_work_s = |count: fn(&Record) -> f64| {
            let requests: f64 = timed().map(|(record, _)| count(record)).sum();
            timed().map(|(record, work_s)| count(record) * work_s).sum::<f64>() / requests
        };
        let ratio = mean_work_s(|record| record.present) / mean_work_s(|record| record.past);
        Some(ratio).filter(|ratio| timed().count() > 1 && ratio.is_finite())
    }

    pub(super) fn knows_paths(&self) -> bool {
        self.0.keys().any(|name| !name.is_empty())
    }

    pub(super) fn slow_routes(&self, spec: &ServiceSpec) -> Option<String> {
        let judged = || self.0.iter().filter(|it| route::first_match(&spec.ignore, it.0).is_none());
        let (requests, missed) =
            judged().fold((0.0, 0.0), |sums, (_, it)| (sums.0 + it.past, sums.1 + it.missed));
        let allowed_share = 1.0 - spec.objective.percentile / 100.0;
        if missed < LEAST_SHARE_OF_ALLOWED * allowed_share * requests {
            return None;
        }
        let mut worst: Vec<_> = judged()
            .filter(|(name, it)| {
                it.missed >= LEAST_MISSES && route::check_patterns(&[(*name).clone()]).is_ok()
            })
            .collect();
        worst.sort_by(|a, b| (b.1.missed / b.1.past).total_cmp(&(a.1.missed / a.1.past)));
        // The longest run of the worst in which even the last stands out from all the rest.
        let (named, of_missed, of_requests) = (1..=worst.len().min(MAX_NAMED))
            .rev()
            .map(|count| {
                let sum = |of: fn(&Record) -> f64| worst[..count].iter().map(|it| of(it.1)).sum();
                (&worst[..count], sum(|it| it.missed), sum(|it| it.past))
            })
            .find(|(named, of_missed, of_requests): &(_, f64, f64)| {
                let rest_share = (missed - of_missed) / (requests - of_requests);
                2.0 * of_requests < requests
                    && named.iter().all(|it| it.1.missed > LEAST_CONTRAST * rest_share * it.1.past)
            })?;
        let names = || named.iter().map(|it| it.0);
        let line: Vec<_> = spec.ignore.iter().chain(names()).collect();
        // A folded id stands for one segment, but in a pattern it also stands for deeper routes.
        let patterns: Vec<String> = names().cloned().collect();
        let bystander = judged()
            .map(|it| it.0)
            .find(|name| !patterns.contains(name) && route::first_match(&patterns, name).is_some());
        let remedy = match bystander {
            Some(other) => format!(
                "ignoring them would leave out {other} too, so speed them up, or give them a path of their own"
            ),
            None => format!("to leave them out, put ignore = {line:?} in slo"),
        };
        (of_missed >= LEAST_SHARE_OF_MISSES * missed).then(|| {
            format!(
                "{:.0}% of the slow requests, and {:.1}% of all, go to {}; {remedy}",
                100.0 * of_missed / missed,
                100.0 * of_requests / requests,
                names().map(String::as_str).collect::<Vec<_>>().join(" and "),
            )
        })
    }
}
