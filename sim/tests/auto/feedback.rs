//! The budget is kept whatever the tuner is told, and whether or not it is there.

use common::{
    message::{Condition, Judged, Reason, Step, Tuning},
    spec::{Balancer, Mode, ServiceSpec},
};
use control::LearningPolicy;
use simuscale_sim::{
    Plant, Sampler, Setup, Traffic,
    pool::Request,
    seeded,
    tuner::{Cause, Memory, ROUND_S, Round, Tuner},
};

use crate::services::on_requests;

const RPS: f64 = 60.0;

/// A closed loop at a steady rate, whose tuner can be taken away or lied to.
struct Loop {
    setup: Setup,
    plant: Plant,
    policy: LearningPolicy,
    tuner: Option<Tuner>,
    /// Changes each step on its way to the tuner.
    tell: fn(&mut Step),
    /// The work of a request, from what was drawn and its number.
    work_s: fn(f64, usize) -> f64,
    requests: usize,
    steps: Vec<Step>,
    rounds: Vec<Round>,
}

impl Loop {
    /// 99% within 600 ms behind a random balancer, which takes about twice the replicas that are busy.
    fn new() -> Self {
        let setup = on_requests(0.6, 0.99, Balancer::Random);
        Self {
            plant: Plant::new(0.0, &setup.spec, setup.replica, setup.initial, true, seeded(1, 2)),
            policy: LearningPolicy::new(setup.spec.clone()),
            tuner: Some(Tuner::new(&setup.spec, 1)),
            tell: |_| {},
            work_s: |drawn_s, _| drawn_s,
            requests: 0,
            steps: Vec::new(),
            rounds: Vec::new(),
            setup,
        }
    }

    fn replicas(&self) -> u32 {
        self.steps.last().map_or(self.setup.initial, |step| step.verdict.replicas)
    }

    /// Returns the share of these seconds' budget that was spent.
    fn run(&mut self, seconds: usize) -> f64 {
        let (sampler, mut total) = (Sampler::new(&self.setup.service_time), Judged::default());
        for second in self.steps.len()..self.steps.len() + seconds {
            let (start_s, mut rng, one_second) =
                (second as f64, seeded(second as u64, 1), Traffic::steady(RPS, 1.0));
            let requests =
                one_second.arrivals(second as u64).zip(self.requests..).map(|(arrival, number)| {
                    Request {
                        arrival_s: start_s + arrival.time_s,
                        work_s: (self.work_s)(sampler.draw(&mut rng), number),
                        tag: 0,
                    }
                });
            let requests: Vec<Request> = requests.collect();
            self.requests += requests.len();
            let replicas = self.replicas();
            let seen = self.plant.run_second(replicas, &requests, |_| {});
            total += seen.judged(&self.setup.spec);
            self.steps.push(self.policy.step(start_s + 1.0, replicas, seen));
            self.tune();
        }
        total.bad / total.units / self.setup.spec.objective.budget
    }

    fn tune(&mut self) {
        let Some(tuner) = &mut self.tuner else { return };
        let mut told = self.steps.last().unwrap().clone();
        (self.tell)(&mut told);
        tuner.observe(&told);
        if (self.steps.len() as u64).is_multiple_of(ROUND_S) {
            let round = tuner.round(self.policy.tuning().as_ref());
            assert!(round.iter().filter_map(Round::change).all(|tuning| self.policy.tune(tuning)));
            self.rounds.extend(round);
        }
    }

    fn has_had(&self, reason: Reason) -> bool {
        self.steps.iter().any(|step| step.verdict.reason == reason)
    }
}

#[test]
fn d15_with_no_coordinator_the_count_rises_until_the_objective_is_kept() {
    let mut service = Loop { tuner: None, ..Loop::new() };
    service.run(900);
    let spent = service.run(7_200);
    assert!(
        spent <= 1.0 && service.has_had(Reason::Burning) && service.replicas() < 24,
        "{spent}, {}",
        service.replicas()
    );
}

#[test]
fn d15_a_tail_that_grows_while_the_coordinator_is_away_is_answered() {
    let mut service = Loop::new();
    service.run(900);
    let before = service.replicas();
    // The mean stays, so the ladder still seems to fit.
    (service.tuner, service.work_s) =
        (None, |_, number| if number % 5 == 0 { 0.44 } else { 0.015 });
    service.run(900);
    let spent = service.run(3_600);
    assert!(spent <= 1.0 && service.replicas() > before, "{spent}");
}

#[test]
fn d15_a_twin_with_the_wrong_balancer_is_corrected() {
    let mut service = Loop::new();
    let believed =
        ServiceSpec { balancer: Balancer::LeastOutstanding, ..service.setup.spec.clone() };
    service.tuner = Some(Tuner::new(&believed, 1));
    service.run(900);
    let spent = service.run(7_200);
    assert!(spent <= 1.0 && service.replicas() < 24, "{spent}, {}", service.replicas());
    assert!(
        service
            .rounds
            .iter()
            .any(|round| round.cause == Cause::TwinMispredicts && round.change().is_some())
    );
}

#[test]
fn d15_one_cold_request_makes_no_twin_and_spoils_none() {
    let mut service =
        Loop { work_s: |drawn_s, number| if number == 0 { 0.5 } else { drawn_s }, ..Loop::new() };
    service.run(1);
    let tuner = service.tuner.as_mut().unwrap();
    assert!(tuner.round(service.policy.tuning().as_ref()).is_none() && tuner.twin().is_none());
    assert!(service.run(3_600) <= 1.0);
    let twin = service.tuner.unwrap().twin().unwrap().clone();
    assert!(
        (twin.service_s - 0.1).abs() < 0.003 && (twin.quantile_s(0.99) - 0.311).abs() < 0.02,
        "{twin:?}"
    );
}

#[test]
fn d15_misses_that_no_count_prevents_raise_a_condition_and_not_the_count() {
    let mut service = Loop {
        work_s: |drawn_s, number| if number % 25 == 0 { 0.7 } else { drawn_s },
        ..Loop::new()
    };
    service.run(1_800);
    let verdict = &service.steps.last().unwrap().verdict;
    assert!(
        verdict.conditions.contains(&Condition::OutOfReach) && verdict.replicas < 30,
        "{verdict:?}"
    );
}

#[test]
fn a_long_calm_buys_no_plan_that_burns_fast() {
    let mut service = Loop::new();
    let tuner = service.tuner.as_mut().unwrap();
    tuner.charge(20.0 * 86_400.0, Judged { units: 20.0 * 86_400.0 * RPS, bad: 0.0 });
    let spent = service.run(3_600);
    assert!(
        spent < 6.0 && service.rounds.iter().all(|round| round.allowed_violation_pct < Some(6.0)),
        "{spent}"
    );
}

#[test]
fn savings_come_in_bounded_steps() {
    let mut service = Loop::new();
    service.run(600);
    let tuner = service.tuner.as_mut().unwrap();
    tuner.charge(3_600.0, Judged { units: 3_600.0 * RPS, bad: 0.0 });
    service.rounds.clear();
    service.run(600);
    let up_to_rps = |tuning: &Tuning| match tuning {
        Tuning::Ladder(ladder) => {
            ladder.rungs.iter().find(|rung| rung.replicas == 12).unwrap().up_to_rps
        }
        other => panic!("{other}"),
    };
    let rises: Vec<f64> = service
        .rounds
        .iter()
        .map(|round| up_to_rps(&round.chosen.tuning) / up_to_rps(&round.previous))
        .collect();
    assert!(
        rises.iter().product::<f64>() > 1.02 && rises.iter().all(|rise| *rise < 1.2),
        "{rises:?}"
    );
}

#[test]
fn the_twin_and_the_debt_outlive_a_restart() {
    let mut service = Loop::new();
    service.run(600);
    let tuner = service.tuner.as_mut().unwrap();
    tuner.charge(60.0, Judged { units: 60.0 * RPS, bad: 30.0 * RPS });
    let stored = serde_json::to_string(&tuner.memory()).unwrap();
    let mut restarted = Tuner::new(&service.setup.spec, 2);
    restarted.restore(serde_json::from_str::<Memory>(&stored).unwrap());
    assert!(restarted.twin().is_some() && restarted.twin() == tuner.twin());
    service.tuner = Some(restarted);
    service.run(20);
    assert!(service.rounds.last().unwrap().allowed_violation_pct < Some(0.5));
}

#[test]
fn an_autoscaler_that_knows_no_ladder_gets_a_headroom_that_keeps_the_objective() {
    let mut service = Loop::new();
    service.setup.spec.request_window_s = None;
    service.setup.spec.objective =
        common::spec::Objective { latency_s: 0.6, percentile: 95.0, budget: 0.05 };
    service.setup.spec.policy = common::spec::Policy::Auto;
    let spec = service.setup.spec.clone();
    service.plant =
        Plant::new(0.0, &spec, service.setup.replica, service.setup.initial, true, seeded(1, 2));
    service.tuner = Some(Tuner::new(&spec, 1));
    // That release's `auto` was the demand policy, and it counted no requests.
    service.policy =
        LearningPolicy::new(ServiceSpec { policy: common::spec::Policy::Demand, ..spec });
    service.tell =
        |step| (step.observation.judged_requests, step.observation.slow_requests) = (0.0, 0.0);
    let spent = service.run(7_200);
    assert!(
        spent <= 1.0
            && matches!(service.policy.tuning(), Some(Tuning::Demand(it)) if it.headroom > 2.0),
        "{spent}"
    );
}

#[test]
fn in_shadow_mode_another_autoscalers_misses_are_not_ours() {
    let allowed_pct = |mode| {
        let mut service = Loop::new();
        service.tuner = Some(Tuner::new(&ServiceSpec { mode, ..service.setup.spec.clone() }, 1));
        // Whoever is in charge runs too few, and we would run plenty.
        service.policy =
            LearningPolicy::new(ServiceSpec { max_replicas: 8, ..service.setup.spec.clone() });
        service.tell = |step| step.verdict.previous = 16;
        service.run(600);
        service.rounds.last().unwrap().allowed_violation_pct.unwrap()
    };
    assert!(allowed_pct(Mode::Shadow) > 0.7 && allowed_pct(Mode::Active) < 0.3);
}
