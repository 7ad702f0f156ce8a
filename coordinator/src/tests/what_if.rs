//! Questions to the twin.

use common::spec::{Balancer, Objective, ServiceSpec};
use formats::history::{PeriodTotals, SeenSecond};
use twin::{Shape, Twin};

use crate::{
    view::WhatIfQuestion,
    what_if::{answer, main_lever},
};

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
    (0..seconds).map(|_| SeenSecond { rps: 60.0, totals }).collect()
}

#[test]
fn a_target_is_judged_by_requests() {
    let ask = |question| answer(&question, &spec(Balancer::Random), &twin(), &steady(200));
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
