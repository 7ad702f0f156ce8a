//! Questions to the twin.

use common::spec::{Balancer, Objective, ServiceSpec};
use formats::history::{PeriodTotals, SeenSecond};
use sim::Telemetry;
use twin::{Shape, Twin};

use crate::{
    view::{WhatIfAnswer, WhatIfQuestion},
    what_if::{Control, answer, main_lever},
};

const ACTIVE: Control =
    Control { writes: true, active_s: f64::INFINITY, telemetry: Telemetry::Agent };

/// Replicas of one slot that take 100 ms, and start in 1 s.
fn twin() -> Twin {
    Twin::new(0.1, 1, 1.0, Shape::lognormal(0.3))
}

fn spec(balancer: Balancer) -> ServiceSpec {
    let objective = Objective { latency_s: 0.35, percentile: 95.0, budget: 0.05 };
    ServiceSpec { balancer, ..ServiceSpec::new(objective, 1, 60) }
}

fn steady(seconds: usize) -> Vec<SeenSecond> {
    let totals = PeriodTotals {
        seconds: 1.0,
        replica_s: 12.0,
        decided_replica_s: 60.0,
        ..PeriodTotals::default()
    };
    (0..seconds).map(|_| SeenSecond { rps: 60.0, is_overruled: false, totals }).collect()
}

#[test]
fn a_target_is_judged_by_requests() {
    let ask = |question| answer(&question, &spec(Balancer::Random), ACTIVE, &twin(), &steady(200));
    let question = WhatIfQuestion { target_pct: Some(95.0), ..WhatIfQuestion::default() };
    let (on_requests, on_seconds) =
        (ask(question).unwrap(), ask(WhatIfQuestion::default()).unwrap());
    let (fixed, fixed_on_seconds) = (&on_requests.simulated[1], &on_seconds.simulated[1]);
    assert!(on_requests.counts_requests && !on_seconds.counts_requests);
    assert!(fixed.slow_pct <= 5.0 && fixed.violation_pct > 5.0, "{fixed:?}");
    assert!(
        fixed_on_seconds.violation_pct <= 5.0
            && fixed_on_seconds.mean_replicas > fixed.mean_replicas
    );
    assert!(
        ask(WhatIfQuestion { budget_pct: Some(1.0), ..question }).unwrap_err().contains("not both")
    );
}

#[test]
fn a_lever_is_named_only_where_it_saves() {
    let lever = |balancer, seconds| main_lever(&spec(balancer), &twin(), &steady(seconds));
    let found = lever(Balancer::Random, 600).unwrap();
    assert!(found.change.contains("balancer"), "{found:?}");
    assert!(found.changed.mean_replicas < 0.8 * found.as_it_is.mean_replicas, "{found:?}");
    assert!(
        lever(Balancer::LeastOutstanding, 600).is_none() && lever(Balancer::Random, 30).is_none()
    );
    let mut cheap_in_reality = steady(200);
    for second in &mut cheap_in_reality {
        second.totals.decided_replica_s = 7.0;
    }
    assert!(main_lever(&spec(Balancer::Random), &twin(), &cheap_in_reality).is_none());
    let at_its_minimum = ServiceSpec { min_replicas: 50, ..spec(Balancer::Random) };
    assert!(main_lever(&at_its_minimum, &twin(), &steady(200)).is_none());
}

/// What really ran was 7 replicas, with `violations` in each second.
fn savings(
    question: WhatIfQuestion,
    seconds: usize,
    violations: f64,
    pinned_s: usize,
) -> WhatIfAnswer {
    let mut seconds = steady(seconds);
    for (index, second) in seconds.iter_mut().enumerate() {
        second.is_overruled = index < pinned_s;
        second.totals.replica_s = if second.is_overruled { 60.0 } else { 7.0 };
        (second.totals.windows, second.totals.violations) = (1.0, violations);
    }
    answer(&question, &spec(Balancer::LeastOutstanding), ACTIVE, &twin(), &seconds).unwrap()
}

#[test]
fn a_saving_needs_ten_minutes_and_a_kept_objective_and_leaves_out_a_pin() {
    let unchanged = WhatIfQuestion::default();
    let WhatIfAnswer { saving, simulated, .. } = savings(unchanged, 600, 0.0, 0);
    let (saving, fixed) = (saving.unwrap(), &simulated[1]);
    assert_eq!(saving.against, fixed.policy);
    assert!((saving.pct - 100.0 * (1.0 - 7.0 / fixed.mean_replicas)).abs() < 1e-9, "{saving:?}");
    for (answer, why) in
        [(savings(unchanged, 60, 0.0, 0), "too early"), (savings(unchanged, 600, 0.5, 0), "misses")]
    {
        assert!(answer.saving.is_none() && answer.verdict[0].contains(why), "{answer:?}");
    }
    let pinned = savings(unchanged, 600, 0.0, 300);
    assert!(
        !pinned.is_ours_observed && pinned.saving.unwrap().pct > -50.0,
        "what ran took four times the peers' count"
    );
}

#[test]
fn a_question_is_repeated_beside_todays_figure_and_a_hopeless_one_gets_its_cause() {
    let unchanged = WhatIfQuestion::default();
    let doubled = savings(
        WhatIfQuestion { load_factor: Some(2.0), latency_s: Some(0.4), ..unchanged },
        120,
        0.0,
        0,
    );
    assert_eq!(doubled.question.unwrap(), "an objective of 400ms, 2 times the load");
    assert!(doubled.simulated[0].mean_replicas > 1.5 * doubled.today.unwrap().mean_replicas);
    for (question, cause) in [
        (WhatIfQuestion { max_replicas: Some(3), ..unchanged }, "maximum of 3 is the cause"),
        (WhatIfQuestion { latency_s: Some(0.05), ..unchanged }, "service itself is too slow"),
    ] {
        let answer = savings(question, 120, 0.0, 0);
        assert!(answer.saving.is_none() && answer.verdict[1].contains(cause), "{answer:?}");
    }
}

#[test]
fn another_autoscalers_time_is_not_observed_as_ours_and_a_histogram_is_simulated_as_one() {
    let ask = |control| {
        let spec = spec(Balancer::LeastOutstanding);
        answer(&WhatIfQuestion::default(), &spec, control, &twin(), &steady(200)).unwrap()
    };
    let active = ask(Control { active_s: 300.0, ..ACTIVE });
    assert!(
        active.is_ours_observed && !ask(Control { active_s: 100.0, ..ACTIVE }).is_ours_observed
    );
    let scraped = ask(Control { telemetry: Telemetry::Prometheus { interval_s: 30 }, ..ACTIVE });
    let differs =
        |run: usize| scraped.simulated[run].mean_replicas != active.simulated[run].mean_replicas;
    assert_eq!([0, 1, 2].map(differs), [true, false, false]);
}

#[test]
fn no_saving_is_claimed_from_the_few_seconds_of_a_flood_that_can_be_replayed() {
    let mut seconds = steady(700);
    seconds[500].rps = 4e6;
    let spec = spec(Balancer::LeastOutstanding);
    let answer = answer(&WhatIfQuestion::default(), &spec, ACTIVE, &twin(), &seconds).unwrap();
    assert!(answer.saving.is_none() && answer.verdict[0].contains("backtest"), "{answer:?}");
}
