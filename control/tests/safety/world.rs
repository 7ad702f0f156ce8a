//! A platform with one sidecar per replica, whose requests flow as a fluid.

use common::{
    Name,
    message::{
        Cohort, Condition, LoadBin, ReplicaState, Report, Source, Stamp, TrafficReport, Verdict,
    },
    spec::{Objective, ServiceSpec},
};
use simuscale_control::{Controller, Input, Outcome, Target};

pub const EPOCH_S: f64 = 1.8e9;
const TIMEOUT_S: f64 = 30.0;

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// p95 within 200 ms, 2 to 50 replicas of one slot.
pub fn spec() -> ServiceSpec {
    ServiceSpec {
        slots: Some(1),
        ..ServiceSpec::new(Objective { latency_s: 0.2, percentile: 95.0, budget: 0.05 }, 2, 50)
    }
}

/// One second at one queue that is served at `capacity_rps`. `queued` is carried from second to second.
pub fn serve(
    source: Source,
    arrivals: u32,
    queued: &mut f64,
    capacity_rps: f64,
    service_s: f64,
) -> TrafficReport {
    let waited_s = *queued / capacity_rps.max(1e-9);
    let served = (*queued + f64::from(arrivals)).min(capacity_rps);
    let left = *queued + f64::from(arrivals) - served;
    *queued = left.min(capacity_rps * TIMEOUT_S);
    let (latency_s, count) = (service_s + waited_s, served.round());
    let mut cohort = Cohort { age: waited_s as u32, ..Cohort::default() };
    cohort.latency.record_many(latency_s, count as u32);
    let outstanding = LoadBin::level(1 + (waited_s / service_s).round() as u32);
    let seen_s = service_s * if outstanding == 1 { 1.0 } else { f64::from(outstanding) - 0.5 };
    TrafficReport {
        source,
        interval_s: 1.0,
        arrivals,
        failed: (left - *queued).round() as u32,
        unqueued: if outstanding == 1 { cohort.latency.clone() } else { Default::default() },
        by_load: vec![LoadBin {
            outstanding,
            count,
            sum_s: count * seen_s,
            sum_squares_s2: count * seen_s * seen_s,
        }],
        finished: vec![cohort],
        in_flight: (*queued + served * service_s).round() as u32,
        concurrency: *queued + served * service_s,
        ..TrafficReport::default()
    }
}

pub fn report(node: Name, stamp: Stamp, traffic: Option<TrafficReport>) -> Report {
    Report {
        cluster: name("edge"),
        service: name("api"),
        node,
        stamp,
        traffic,
        runner: None,
        usage: None,
        leaving: false,
    }
}

pub struct Pod {
    pub name: Name,
    pub state: ReplicaState,
    created_s: f64,
    queued: f64,
}

pub struct World {
    pub controller: Controller,
    pub now_s: f64,
    pub pods: Vec<Pod>,
    pub rps: f64,
    pub startup_s: f64,
    /// The service time, from the number of ready replicas and the seconds since this one became ready.
    pub service_s: fn(f64, f64) -> f64,
    /// The first replica's share of the requests; even if `None`.
    pub first_share: Option<f64>,
    /// What the platform tells beyond its pods.
    pub platform: Target,
    pub writes: u32,
    pub outcomes: Vec<Outcome>,
    created: u32,
}

impl World {
    /// `replicas` are ready, and each request takes 50 ms.
    pub fn new(spec: ServiceSpec, replicas: u32, rps: f64) -> Self {
        let mut world = Self {
            controller: Controller::new(0.0, spec, replicas),
            now_s: -1e3,
            pods: Vec::new(),
            rps,
            startup_s: 3.0,
            service_s: |_, _| 0.05,
            first_share: None,
            platform: Target::default(),
            writes: 0,
            outcomes: Vec::new(),
            created: 0,
        };
        world.set_count(replicas);
        world.pods.iter_mut().for_each(|pod| pod.state = ReplicaState::Ready);
        world.now_s = 0.0;
        world
    }

    /// A world whose count has come to rest under `rps`.
    pub fn settled(rps: f64) -> Self {
        let mut world = Self::new(spec(), 10, rps);
        world.run(200);
        world.outcomes.clear();
        world
    }

    pub fn count(&self) -> u32 {
        self.platform.desired.unwrap()
    }

    pub fn set_count(&mut self, count: u32) {
        self.platform.desired = Some(count);
        self.pods.truncate(count as usize);
        (self.pods.len()..count as usize).for_each(|_| self.add_pod(ReplicaState::Starting));
    }

    pub fn add_pod(&mut self, state: ReplicaState) {
        self.created += 1;
        self.pods.push(Pod {
            name: name(&format!("pod-{}", self.created)),
            state,
            created_s: self.now_s,
            queued: 0.0,
        });
    }

    pub fn run(&mut self, seconds: u32) {
        self.run_with(seconds, |_| {});
    }

    /// `tamper` gets each second's reports before the controller does.
    pub fn run_with(&mut self, seconds: u32, mut tamper: impl FnMut(&mut Vec<Report>)) {
        for _ in 0..seconds {
            self.now_s += 1.0;
            let mut reports = self.serve_second();
            tamper(&mut reports);
            for input in reports
                .into_iter()
                .map(|report| Input::Report(Box::new(report)))
                .chain([Input::Target(self.target())])
            {
                let _ = self.controller.handle(self.now_s, &input);
            }
            let tick = Input::Tick { unix_s: EPOCH_S + self.now_s, scheduled_minimum: 0 };
            let outcome = self.controller.handle(self.now_s, &tick).unwrap().unwrap();
            if outcome.writes && outcome.step.verdict.replicas != self.count() {
                self.writes += 1;
                self.set_count(outcome.step.verdict.replicas);
            }
            self.outcomes.push(outcome);
        }
    }

    fn target(&mut self) -> Target {
        let mut target = self.platform.clone();
        for pod in &mut self.pods {
            if pod.state == ReplicaState::Starting && self.now_s - pod.created_s >= self.startup_s {
                (pod.state, target.startup_s) = (ReplicaState::Ready, Some(self.startup_s));
            }
            target.count(pod.state);
            target.members.insert(pod.name.clone(), pod.state);
        }
        target
    }

    fn serve_second(&mut self) -> Vec<Report> {
        let ready = self.pods.iter().filter(|pod| pod.state == ReplicaState::Ready).count() as f64;
        let (stamp, mut handed_out) = (
            Stamp {
                boot_id: 1,
                sequence: self.now_s as u64,
                uptime_s: self.now_s,
                unix_s: EPOCH_S + self.now_s,
            },
            0.0,
        );
        let started =
            self.pods.iter_mut().enumerate().filter(|pod| pod.1.state != ReplicaState::Starting);
        let reports = started.map(|(index, pod)| {
            let share = match self.first_share {
                _ if pod.state != ReplicaState::Ready => 0.0,
                Some(first) if index == 0 => first,
                Some(first) => (1.0 - first) / (ready - 1.0),
                None => 1.0 / ready,
            };
            let before: f64 = std::mem::replace(&mut handed_out, 0.0);
            handed_out = before + share * self.rps;
            let service_s = (self.service_s)(ready, self.now_s - pod.created_s - self.startup_s);
            let traffic = serve(
                Source::Sidecar,
                (handed_out.round() - before.round()) as u32,
                &mut pod.queued,
                1.0 / service_s,
                service_s,
            );
            report(pod.name.clone(), stamp, Some(traffic))
        });
        reports.collect()
    }

    pub fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.outcomes.iter().map(|outcome| &outcome.step.verdict)
    }

    /// Each count that was decided, without repeats.
    pub fn counts(&self) -> Vec<u32> {
        let mut counts: Vec<u32> = self.verdicts().map(|verdict| verdict.replicas).collect();
        counts.dedup();
        counts
    }

    pub fn peak(&self) -> u32 {
        self.counts().into_iter().max().unwrap()
    }

    pub fn has(&self, condition: Condition) -> bool {
        self.verdicts().last().unwrap().conditions.contains(&condition)
    }
}
