//! The peers decide as their originals do, and the fuzzy policy follows its rules.

use common::{
    message::{Capacity, Counts, Cpu, Observation, Outlook, Reason, Verdict},
    spec::{Objective, Policy, ServiceSpec},
    units::{Seconds, Share},
};
use simuscale_control::{Scaler, Situation};

struct Service {
    spec: ServiceSpec,
    scaler: Scaler,
    now_s: f64,
}

impl Service {
    fn new(policy: &str) -> Self {
        let policy: Policy = policy.parse().unwrap();
        let objective = Objective { latency_s: 0.6, percentile: 95.0, budget: 0.05 };
        Self {
            spec: ServiceSpec { policy, ..ServiceSpec::new(objective, 1, 50) },
            scaler: Scaler::new(policy),
            now_s: 0.0,
        }
    }

    /// The last verdict of `seconds` in which nothing changes.
    fn after(&mut self, seconds: u32, current: u32, seen: &Observation) -> Verdict {
        let capacity = Capacity {
            service_s: Some(0.2),
            slots: 1,
            slots_at_most: 1,
            startup_s: 5.0,
            ..Capacity::default()
        };
        let decide = |_, _| {
            self.now_s += 1.0;
            let outlook = &Outlook::default();
            self.scaler.decide(&Situation {
                now_s: self.now_s,
                current,
                spec: &self.spec,
                seen,
                capacity: &capacity,
                outlook,
            })
        };
        (0..seconds).fold(Verdict::default(), decide)
    }
}

fn ready(ready: u32) -> Observation {
    Observation { replicas: Counts { ready, ..Counts::default() }, ..Observation::default() }
}

fn answering_in(latency_s: f64, replicas: u32) -> Observation {
    let mut seen = Observation { rps: 10.0, succeeded_rps: 10.0, ..ready(replicas) };
    seen.latency.record_many(latency_s, 10);
    seen
}

#[test]
fn hpa_gives_the_real_controllers_decisions() {
    let mut checked = 0;
    for line in include_str!("../samples/hpa-decisions.csv").lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        let [current, unready, missing, value, target, min, max, observed] =
            [2, 3, 4, 5, 6, 7, 8, 10].map(|column| cells[column].parse::<u32>().unwrap());
        // With every pod ready, a Value target shares the formula. So does an AverageValue, whose total
        // these rows compare unrounded: a target of 10000% keeps that from our whole percents.
        let (mean_percent, target_percent) = match cells[1] {
            "Utilization" => (f64::from(value), target),
            "Value" if unready == 0 => (f64::from(value), target),
            "AverageValue" if unready == 0 => {
                (100.0 * f64::from(value) / f64::from(current), 100 * target)
            }
            _ => continue,
        };
        let seen = Observation {
            replicas: Counts { ready: current - unready, unready, ..Counts::default() },
            cpu: Some(Cpu {
                mean_share: mean_percent / 100.0,
                replicas: current - unready - missing,
            }),
            ..Observation::default()
        };
        // Our stock policy has the stock window of 5 minutes, which the recording had set to 0: wait it out.
        let (window, seconds) = match cells[9] {
            "unset" => ("", 315),
            "defaults" => (":0s", 15),
            _ => (":300s", 15),
        };
        let mut service = Service::new(&format!("hpa:{target_percent}%{window}"));
        (service.spec.min_replicas, service.spec.max_replicas) = (min, max);
        assert_eq!(service.after(seconds, current, &seen).replicas, observed, "{line}");
        checked += 1;
    }
    assert_eq!(checked, 37);
}

#[test]
fn a_stock_hpa_goes_on_to_the_highest_advice_of_its_window() {
    let at = |mean_share, replicas| Observation {
        cpu: Some(Cpu { mean_share, replicas }),
        ..ready(replicas)
    };
    // The advice is 20, and then 6.
    for (policy, second_step) in [("hpa:20%", 16), ("hpa:20%:60s", 8)] {
        let mut service = Service::new(policy);
        assert_eq!(service.after(15, 4, &at(1.0, 4)).replicas, 8);
        assert_eq!(service.after(15, 8, &at(0.15, 8)).replicas, second_step);
    }
}

#[test]
fn kpa_panics_at_twice_the_target_and_comes_down_by_halves() {
    let open = |concurrency, replicas| Observation { concurrency, ..ready(replicas) };
    let mut service = Service::new("kpa:50%");
    assert_eq!(service.after(120, 4, &open(2.0, 4)).replicas, 4);
    // Below the panic threshold only the 60 s window counts: (54 × 2 + 6 × 3) ÷ 60 ÷ 0.5.
    assert_eq!(service.after(6, 4, &open(3.0, 4)).replicas, 5);
    assert_eq!(service.after(6, 5, &open(10.0, 5)).replicas, 20);
    assert_eq!(service.after(60, 20, &open(0.5, 20)).replicas, 20);
    assert_eq!(service.after(2, 20, &open(0.5, 20)).replicas, 10);
}

#[test]
fn latency_scales_by_p95_over_threshold_every_five_seconds() {
    let mut service = Service::new("latency:600ms");
    assert_eq!(service.after(4, 10, &answering_in(0.87, 10)).reason, Reason::Interval);
    assert_eq!(service.after(1, 10, &answering_in(0.87, 10)).replicas, 15);
    // The slow seconds stay in its look-back for 10 s.
    assert_eq!(service.after(5, 10, &answering_in(0.21, 10)).replicas, 15);
    assert_eq!(service.after(60, 10, &answering_in(0.21, 10)).replicas, 4);
}

fn fuzzy() -> Service {
    let mut service = Service::new("fuzzy");
    (service.spec.fuzzy.step, service.spec.fuzzy.interval) = (Some(1), Some(Seconds(1.0)));
    service
}

#[test]
fn fuzzy_follows_its_starting_rules_under_the_guards() {
    let mut service = fuzzy();
    (service.spec.fuzzy.rules, service.spec.fuzzy.exploration) =
        (Some([[-1, 0, 2]; 3]), Some(Share(0.0)));
    assert_eq!(service.after(1, 10, &answering_in(2.0, 10)).proposed, 12);
    let early = service.after(1, 10, &answering_in(0.2, 10));
    assert_eq!((early.proposed, early.replicas, early.reason), (9, 10, Reason::WindowFilling));
    assert_eq!(service.after(60, 10, &answering_in(0.2, 10)).replicas, 9);
}

#[test]
fn fuzzy_explores_alike_after_being_stored() {
    let (mut service, mut restored) = (fuzzy(), fuzzy());
    service.after(20, 10, &answering_in(0.7, 10));
    restored.scaler =
        serde_json::from_str(&serde_json::to_string(&service.scaler).unwrap()).unwrap();
    restored.now_s = service.now_s;
    let wishes = |service: &mut Service| {
        (0..30).map(|_| service.after(1, 10, &answering_in(0.7, 10)).proposed).collect::<Vec<_>>()
    };
    let explored = wishes(&mut service);
    assert_eq!(explored, wishes(&mut restored));
    assert!(explored.iter().any(|wish| *wish > 10) && explored.iter().any(|wish| *wish < 10));
}
