//! Answers by simulation: a service's recent traffic on its twin, under other settings and policies.

mod verdict;

use common::{
    spec::{Balancer, DEFAULT_REQUEST_WINDOW_S, Mode, Objective, Policy, ServiceSpec},
    units::{Seconds, Share},
};
use formats::history::{LEAST_SECONDS_KEPT_S, PeriodTotals, SeenSecond};
use sim::{
    Setup, Telemetry,
    compare::{self, LEAST_JUDGED_S, STOCK_HPA},
};
use twin::{Measures, Traffic, Twin};

use crate::view::{Lever, Period, Simulated, WhatIfAnswer, WhatIfQuestion};

pub(crate) const MAX_SPAN_S: f64 = 3_600.0;
const _: () = assert!(MAX_SPAN_S <= LEAST_SECONDS_KEPT_S, "a replay needs single seconds");
/// Decisions are only about a second apart, so the span may hold more rows than seconds.
pub(crate) const MAX_ROWS: u32 = 2 * MAX_SPAN_S as u32;
/// Older seconds are left out beyond this many requests, so that an answer takes seconds at most.
const MAX_REQUESTS: f64 = 500_000.0;
/// But the time that a saving needs is replayed, up to this many.
const MAX_BUSY_REQUESTS: f64 = 3e6;
const MAX_LOAD_FACTOR: f64 = 100.0;
const MAX_REPLICAS: u32 = 5_000;
const SEED: u64 = 1;
/// Over less time, or below this share, a saving may be the luck of one run.
const LEAST_LEVER_SECONDS: usize = 120;
const LEAST_LEVER_SAVING: f64 = 0.05;
/// A replay of today that costs more than this many times what was decided would overstate any saving.
const MAX_REPLAY_EXCESS: f64 = 1.25;
const LEAST_STARTUP_TO_HALVE_S: f64 = 2.0;
const OVERRULED: &str = "An operator or another autoscaler set the count for part of this time, so SimuScale's own cost is simulated.";

/// How a service is scaled now.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    /// Whether its counts are ours.
    pub(crate) writes: bool,
    /// The time since it was last in shadow mode.
    pub(crate) active_s: f64,
    pub(crate) telemetry: Telemetry,
}

/// The recent traffic on the twin, under the settings that a question asks about.
struct Replay<'a> {
    setup: Setup,
    telemetry: Telemetry,
    traffic: Traffic,
    seconds: &'a [SeenSecond],
}

fn period_of(seconds: &[SeenSecond]) -> Period {
    Period::of(
        &seconds.iter().fold(PeriodTotals::default(), |sum, second| sum.plus(&second.totals)),
    )
}

fn asked_spec(question: &WhatIfQuestion, in_force: &ServiceSpec) -> Result<ServiceSpec, String> {
    let mut spec = ServiceSpec { mode: Mode::Active, ..in_force.clone() };
    let latency_s = question.latency_s.unwrap_or(spec.objective.latency_s);
    let on_requests = |target_pct: f64| Objective::on_requests(latency_s, target_pct / 100.0);
    spec.objective = match (question.target_pct, question.budget_pct) {
        (Some(_), Some(_)) => return Err("give a target or a budget, not both".to_owned()),
        (Some(target_pct), None) => {
            spec.request_window_s.get_or_insert(DEFAULT_REQUEST_WINDOW_S);
            on_requests(target_pct)
        }
        (None, Some(budget_pct)) if spec.counts_requests() => on_requests(100.0 - budget_pct),
        (None, Some(budget_pct)) => {
            Objective { latency_s, budget: budget_pct / 100.0, ..spec.objective }
        }
        (None, None) => Objective { latency_s, ..spec.objective },
    };
    spec.max_replicas = question.max_replicas.unwrap_or(spec.max_replicas).min(MAX_REPLICAS);
    spec.balancer = question.balancer.unwrap_or(spec.balancer);
    spec.startup_s = question.startup_s.or(spec.startup_s);
    spec.timeout_s = spec.timeout_s.min(300.0);
    spec.validate()?;
    Ok(spec)
}

impl<'a> Replay<'a> {
    fn new(
        question: &WhatIfQuestion,
        spec: &ServiceSpec,
        twin: &Twin,
        seconds: &'a [SeenSecond],
    ) -> Result<Self, String> {
        let load_factor = question.load_factor.unwrap_or(1.0);
        if !(0.01..=MAX_LOAD_FACTOR).contains(&load_factor) {
            return Err("load_factor: give 0.01 to 100".to_owned());
        }
        let spec = asked_spec(question, spec)?;
        let mut requests = 0.0;
        let affordable = seconds.iter().rev().zip(1u32..).take_while(|(second, count)| {
            // Today's load must be affordable too, since it is shown beside the answer.
            requests += second.rps * load_factor.max(1.0);
            requests <= MAX_REQUESTS
                || f64::from(*count) <= LEAST_JUDGED_S && requests <= MAX_BUSY_REQUESTS
        });
        let seconds = &seconds[seconds.len() - affordable.count()..];
        if seconds.is_empty() {
            return Err("there is no traffic to replay, or more in one second than the limit of 3 million requests".to_owned());
        }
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
        let mut replica = twin.replica();
        replica.startup_s = question.startup_s.unwrap_or(replica.startup_s);
        let setup = Setup {
            spec,
            replica,
            service_time: twin.service_time(),
            initial: 0,
            seed: SEED,
            wants_latencies: false,
        };
        let traffic = twin.clumped(traffic, SEED);
        Ok(Self { setup, telemetry: Telemetry::Agent, traffic, seconds })
    }

    fn seen_through(self, telemetry: Telemetry) -> Self {
        // The simulated histogram knows no paths.
        if self.setup.spec.ignore.is_empty() { Self { telemetry, ..self } } else { self }
    }

    fn observed(&self) -> Period {
        period_of(self.seconds)
    }

    fn run(&self, policy: Policy, seed: u64) -> Measures {
        let spec = ServiceSpec { policy, ..self.setup.spec.clone() };
        let mut setup = Setup { spec, seed, ..self.setup.clone() };
        let telemetry = self.telemetry.for_policy(policy);
        setup.initial = compare::settled_count(&setup, telemetry, &self.traffic);
        sim::run_with(&setup, telemetry, &self.traffic, None, &mut |_| {})
    }

    fn simulate(&self, policy: Policy) -> Simulated {
        let Measures {
            violation_pct,
            slow_pct,
            budget_spent,
            mean_replicas,
            peak_replicas,
            p95_ms,
            ..
        } = self.run(policy, SEED);
        Simulated {
            policy: policy.to_string(),
            violation_pct,
            slow_pct,
            budget_spent,
            mean_replicas,
            peak_replicas,
            p95_ms,
        }
    }
}

/// The settings that a question changes, in words.
fn in_words(question: &WhatIfQuestion) -> Option<String> {
    let share = |pct: f64| Share(pct / 100.0);
    let changes = [
        question.latency_s.map(|latency_s| format!("an objective of {}", Seconds(latency_s))),
        question.target_pct.map(|pct| format!("a target of {}", share(pct))),
        question.budget_pct.map(|pct| format!("a budget of {}", share(pct))),
        question.load_factor.map(|factor| format!("{factor} times the load")),
        question.max_replicas.map(|max| format!("at most {} replicas", max.min(MAX_REPLICAS))),
        question.balancer.map(|balancer| {
            format!("the balancer {}", serde_json::json!(balancer).as_str().unwrap_or_default())
        }),
        question.startup_s.map(|startup_s| format!("a start of {}", Seconds(startup_s))),
    ];
    changes.into_iter().flatten().reduce(|all, change| format!("{all}, {change}"))
}

/// `seconds` come oldest first.
pub(crate) fn answer(
    question: &WhatIfQuestion,
    in_force: &ServiceSpec,
    Control { writes, active_s, telemetry }: Control,
    twin: &Twin,
    seconds: &[SeenSecond],
) -> Result<WhatIfAnswer, String> {
    let replay = Replay::new(question, in_force, twin, seconds)?.seen_through(telemetry);
    let spec = &replay.setup.spec;
    let counts: Vec<u32> = (spec.min_replicas.max(1)..spec.max_replicas).collect();
    let too_few =
        counts.partition_point(|count| !replay.run(Policy::Fixed(*count), SEED).keeps_objective());
    let fixed = Policy::Fixed(counts.get(too_few).copied().unwrap_or(spec.max_replicas));
    let question = in_words(question);
    let today = question
        .as_ref()
        .map(|_| Replay::new(&WhatIfQuestion::default(), in_force, twin, replay.seconds));
    let is_overruled = replay.seconds.iter().any(|second| second.is_overruled)
        || writes && active_s < replay.seconds.len() as f64;
    let mut answer = WhatIfAnswer {
        requests: replay.traffic.expected_requests() as u64,
        budget_pct: 100.0 * spec.objective.budget,
        counts_requests: spec.counts_requests(),
        observed: replay.observed(),
        simulated: [spec.policy, fixed, STOCK_HPA].map(|policy| replay.simulate(policy)),
        today: today.transpose()?.map(|today| today.seen_through(telemetry).simulate(spec.policy)),
        is_ours_observed: writes && question.is_none() && !is_overruled,
        question,
        saving: None,
        verdict: Vec::new(),
        service_mean_ms: 1e3 * twin.service_s,
        best_possible_ms: 1e3 * compare::best_possible_s(&replay.setup, &replay.traffic, None),
    };
    (answer.saving, answer.verdict) = verdict::judge(&answer, &replay, [fixed, STOCK_HPA], seconds);
    if is_overruled && answer.question.is_none() {
        answer.verdict.push(OVERRULED.to_owned());
    }
    Ok(answer)
}

/// A better balancer or a faster start, whichever saves more and serves no worse than the objective or than today.
pub(crate) fn main_lever(spec: &ServiceSpec, twin: &Twin, seconds: &[SeenSecond]) -> Option<Lever> {
    let unchanged = WhatIfQuestion::default();
    let balancer = matches!(spec.balancer, Balancer::Random | Balancer::RoundRobin).then(|| {
        let change = "a balancer that picks the replica with the fewest open requests".to_owned();
        (change, WhatIfQuestion { balancer: Some(Balancer::LeastOutstanding), ..unchanged })
    });
    let start = (twin.startup_s >= LEAST_STARTUP_TO_HALVE_S).then(|| {
        let [half, whole] =
            [0.5, 1.0].map(|share| Seconds((10.0 * share * twin.startup_s).round() / 10.0));
        (
            format!("a start of {half} instead of {whole}"),
            WhatIfQuestion { startup_s: Some(half.0), ..unchanged },
        )
    });
    let changes: Vec<_> = balancer.into_iter().chain(start).collect();
    let replay = |question: &WhatIfQuestion| Replay::new(question, spec, twin, seconds).ok();
    let today = replay(&unchanged)
        .filter(|today| today.seconds.len() >= LEAST_LEVER_SECONDS && !changes.is_empty())?;
    let as_it_is = today.simulate(spec.policy);
    if as_it_is.mean_replicas > MAX_REPLAY_EXCESS * today.observed().mean_decided_replicas {
        return None;
    }
    let tried = changes
        .into_iter()
        .filter_map(|(change, question)| Some((change, replay(&question)?.simulate(spec.policy))));
    let (change, changed) = tried
        .filter(|(_, changed)| changed.budget_spent <= as_it_is.budget_spent.max(1.0))
        .filter(|(_, changed)| {
            changed.mean_replicas < (1.0 - LEAST_LEVER_SAVING) * as_it_is.mean_replicas
        })
        .min_by(|a, b| a.1.mean_replicas.total_cmp(&b.1.mean_replicas))?;
    Some(Lever { change, seconds: today.seconds.len() as f64, as_it_is, changed })
}
