//! Two autoscalers with a lease and three nodes, under seeded loss, delay, duplication, skew and restarts.

use common::{
    message::{Assignment, NodeReport, Report, Source, Stamp},
    spec::ServiceSpec,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rand_distr::Poisson;
use simuscale_control::{Controller, Input, fleet::Fleet, leadership::LeaseClaim};

use crate::{
    fleet::{FakeAgent, fleet_of_one_core_replicas},
    world::{EPOCH_S, name, serve, spec},
};

const SEEDS: u64 = 1_000;
const CALM_BEFORE_S: u32 = 70;
const FAULTS_UNTIL_S: u32 = 190;
const END_S: u32 = 340;
const SERVICE_S: f64 = 0.05;
/// No report may be believed for longer: the worst delay, and the time that one counts as fresh.
const MAX_BELIEF_S: f64 = 8.0;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "few are in flight")]
enum Packet {
    Telemetry { autoscaler: usize, sent_s: f64, heartbeat: NodeReport, report: Report },
    Assignment { node: usize, assignment: Assignment },
}

struct FakeAutoscaler {
    controller: Controller,
    fleet: Fleet,
    claim: LeaseClaim,
    boot_id: u32,
    /// When the newest report about traffic that reached it was sent.
    newest_traffic_s: f64,
}

struct Network {
    rng: Xoshiro256PlusPlus,
    is_faulty: bool,
    loss: f64,
    max_delay_s: f64,
    /// Until then nothing passes; what is not lost bursts out afterwards.
    outage_until_s: f64,
    in_flight: Vec<(f64, Packet)>,
}

impl Network {
    fn happens(&mut self, chance: f64) -> bool {
        self.is_faulty && self.rng.random_bool(chance)
    }

    fn send(&mut self, now_s: f64, message: Packet) {
        for _ in 0..usize::from(!self.happens(self.loss)) + usize::from(self.happens(0.1)) {
            let delay_s =
                if self.happens(0.3) { self.rng.random_range(0.0..self.max_delay_s) } else { 0.0 };
            self.in_flight.push((now_s.max(self.outage_until_s) + delay_s, message.clone()));
        }
    }

    fn passes(&mut self, now_s: f64) -> bool {
        now_s >= self.outage_until_s && !self.happens(self.loss / 2.0)
    }
}

impl FakeAutoscaler {
    fn new(now_s: f64, spec: &ServiceSpec, boot_id: u32) -> Self {
        let controller = Controller::new(now_s, spec.clone(), spec.min_replicas);
        Self {
            controller,
            fleet: fleet_of_one_core_replicas("edge"),
            claim: LeaseClaim::default(),
            boot_id,
            newest_traffic_s: -1e9,
        }
    }

    /// `lease` is the register: its revision and holder. Either the request or its answer may be lost.
    fn contend(&mut self, now_s: f64, lease: &mut (u64, u32), network: &mut Network) {
        if network.passes(now_s)
            && self.claim.may_write(now_s, lease.0, lease.0 == 0 || lease.1 == self.boot_id)
            && network.passes(now_s)
        {
            *lease = (lease.0 + 1, self.boot_id);
            if network.passes(now_s) {
                self.claim.wrote(now_s);
            }
        }
    }

    fn step(&mut self, now_s: f64, spec: &ServiceSpec) -> Option<Assignment> {
        let is_leading = self.claim.is_held(now_s);
        for input in self
            .fleet
            .target(&name("api"))
            .map(Input::Target)
            .into_iter()
            .chain([Input::Leading(is_leading)])
        {
            self.controller.handle(now_s, &input).unwrap();
        }
        let outcome = self
            .controller
            .handle(now_s, &Input::Tick { unix_s: EPOCH_S + now_s, scheduled_minimum: 0 })
            .unwrap()
            .unwrap();
        let verdict = &outcome.step.verdict;
        assert!(
            (spec.min_replicas..=spec.max_replicas).contains(&verdict.replicas),
            "out of bounds: {verdict:?}"
        );
        if verdict.replicas < verdict.previous.min(spec.max_replicas) {
            assert!(
                now_s - self.newest_traffic_s <= MAX_BELIEF_S,
                "scaled in blind at {now_s} s: {verdict:?}"
            );
        }
        self.fleet.status(now_s);
        self.fleet
            .assign(now_s, &name("api"), outcome.writes.then_some(verdict.replicas))
            .filter(|_| is_leading)
    }
}

fn run(seed: u64) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (spec, loads) =
        (ServiceSpec { max_replicas: 30, ..spec() }, [0; 2].map(|_| rng.random_range(40.0..300.0)));
    let mut network = Network {
        loss: rng.random_range(0.0..0.5),
        max_delay_s: rng.random_range(0.1..6.0),
        rng,
        is_faulty: false,
        outage_until_s: 0.0,
        in_flight: Vec::new(),
    };
    let mut nodes = [1, 2, 3].map(|host| {
        (FakeAgent::new("edge", host, 16.0), Stamp { boot_id: host.into(), ..Stamp::default() })
    });
    let (mut autoscalers, mut lease) =
        ([1, 2].map(|boot_id| FakeAutoscaler::new(0.0, &spec, boot_id)), (0, 0));
    let mut queued = 0.0;

    for second in 1..=END_S {
        let now_s = f64::from(second);
        network.is_faulty = (CALM_BEFORE_S..FAULTS_UNTIL_S).contains(&second);
        if network.happens(0.02) {
            network.outage_until_s =
                (now_s + network.rng.random_range(2.0..40.0)).min(FAULTS_UNTIL_S.into());
        }
        let ready: u32 = nodes.iter().map(|node| node.0.ready()).sum();
        let arrivals: f64 =
            network.rng.sample(Poisson::new(loads[usize::from(second > 120)]).unwrap());
        let mut traffic = Some(serve(
            Source::Gateway,
            arrivals as u32,
            &mut queued,
            f64::from(ready) / SERVICE_S,
            SERVICE_S,
        ));
        for (node, stamp) in &mut nodes {
            if network.happens(0.01) {
                *stamp = Stamp { boot_id: network.rng.random(), ..Stamp::default() };
            }
            let skew_s =
                if network.happens(0.5) { network.rng.random_range(-90.0..3_600.0) } else { 0.0 };
            *stamp = Stamp {
                sequence: stamp.sequence + 1,
                uptime_s: stamp.uptime_s + 1.0,
                unix_s: EPOCH_S + now_s + skew_s,
                ..*stamp
            };
            let (heartbeat, mut report) = node.reports(now_s, *stamp);
            report.traffic = traffic.take();
            (0..2).for_each(|autoscaler| {
                network.send(
                    now_s,
                    Packet::Telemetry {
                        autoscaler,
                        sent_s: now_s,
                        heartbeat: heartbeat.clone(),
                        report: report.clone(),
                    },
                )
            });
        }

        for (_, message) in network.in_flight.extract_if(.., |message| message.0 <= now_s) {
            match message {
                Packet::Assignment { node, assignment } => nodes[node].0.follow(now_s, &assignment),
                Packet::Telemetry { autoscaler, sent_s, heartbeat, report } => {
                    let autoscaler = &mut autoscalers[autoscaler];
                    autoscaler.fleet.hear_node(now_s, EPOCH_S + now_s, heartbeat);
                    if autoscaler
                        .controller
                        .handle(now_s, &Input::Report(Box::new(report.clone())))
                        .is_ok()
                    {
                        autoscaler.fleet.hear_report(now_s, &report);
                    }
                    autoscaler.newest_traffic_s =
                        autoscaler.newest_traffic_s.max(report.traffic.map_or(-1e9, |_| sent_s));
                }
            }
        }

        let mut writers = 0;
        for autoscaler in &mut autoscalers {
            if network.happens(0.015) {
                *autoscaler = FakeAutoscaler::new(now_s, &spec, network.rng.random());
            }
            autoscaler.contend(now_s, &mut lease, &mut network);
            if let Some(assignment) = autoscaler.step(now_s, &spec) {
                writers += 1;
                assert!(
                    assignment.nodes.values().flatten().map(|quota| quota.replicas).sum::<u32>()
                        <= spec.max_replicas
                );
                (0..nodes.len()).for_each(|node| {
                    network.send(now_s, Packet::Assignment { node, assignment: assignment.clone() })
                });
            }
        }
        assert!(writers <= 1, "two writers at {now_s} s");
    }

    let (busy, ready) =
        (loads[1] * SERVICE_S, f64::from(nodes.iter().map(|node| node.0.ready()).sum::<u32>()));
    assert!(
        ready > busy && ready <= 1.5 * busy + 6.0 && queued < loads[1] / 2.0,
        "{ready} ready for {busy:.1} busy, {queued:.0} queued"
    );
}

#[test]
fn the_invariants_hold_for_a_thousand_seeds() {
    let failed: Vec<u64> = (0..SEEDS)
        .filter(|seed| std::panic::catch_unwind(|| run(*seed)).is_err())
        .take(5)
        .collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}
