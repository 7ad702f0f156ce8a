//! The event loop of a scenario.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use rand::RngExt;
use rayon::prelude::*;
use slab::Slab;
use twin::{Scorekeeper, pool::DECISION_DELAY_S};

use super::{
    EntryOutcome, Scenario, ScenarioOutcome,
    deployment::Deployment,
    routes::{Hop, Routes},
    schedulers::Schedulers,
};
use crate::{
    Arrival,
    pool::{Finished, Request},
    seeded,
};

/// Beyond this many open requests new ones are refused, so that a hopeless overload stays within memory.
const MAX_OPEN_JOURNEYS: usize = 2_000_000;
/// Fewer controllers than this are not worth waking another thread for.
const LEAST_PER_THREAD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A deployment's pool has something due.
    Wake(usize),
    /// A journey, by its tag, reaches its next service.
    Reach(u32),
    /// A source's next request arrives.
    Enter(usize),
}

/// A request on its way through several services.
#[derive(Clone, Copy, Debug)]
struct Journey {
    source: usize,
    hop: usize,
    began_s: f64,
    /// The first service's time for this request, if the traffic has it.
    own_work_s: Option<f64>,
}

struct TrafficSource<'a> {
    service: usize,
    hops: Vec<Hop>,
    arrivals: Box<dyn Iterator<Item = Arrival> + 'a>,
    next_work_s: Option<f64>,
}

pub(super) struct EventLoop<'a> {
    scenario: &'a Scenario,
    schedulers: Schedulers<'a>,
    deployments: Vec<Deployment<'a>>,
    /// By deployment: its earliest [`Event::Wake`].
    wakes_s: Vec<f64>,
    sources: Vec<TrafficSource<'a>>,
    /// By the tag that their requests carry.
    journeys: Slab<Journey>,
    /// By service: what its clients see, end to end.
    clients: BTreeMap<usize, Scorekeeper>,
    /// Times are never negative, so their bits order as they do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    finished: Vec<Finished>,
}

impl<'a> EventLoop<'a> {
    pub(super) fn new(scenario: &'a Scenario, seed: u64) -> Result<Self, String> {
        let routes = Routes::new(scenario)?;
        // The first source and deployment take the seed itself, and so draw as a backtest does.
        let seed_of =
            |index: usize| if index == 0 { seed } else { seeded(seed, 64 + index as u64).random() };
        let deployments = routes.deployments.iter().enumerate();
        let mut deployments: Vec<_> = deployments
            .map(|(index, pair)| Deployment::new(scenario, *pair, seed_of(index)))
            .collect();
        let services = scenario.services.iter().enumerate();
        let traffics = services.flat_map(|(index, service)| {
            service.traffic.iter().map(move |(_, traffic)| (index, traffic))
        });
        let sources: Vec<TrafficSource<'a>> = (traffics.zip(routes.hops).enumerate())
            .map(|(index, ((service, traffic), hops))| TrafficSource {
                service,
                hops,
                arrivals: Box::new(traffic.arrivals(seed_of(index))),
                next_work_s: None,
            })
            .collect();
        Ok(Self {
            scenario,
            schedulers: Schedulers::new(scenario, &mut deployments)?,
            wakes_s: vec![f64::INFINITY; deployments.len()],
            deployments,
            clients: sources
                .iter()
                .map(|source| {
                    (source.service, Scorekeeper::new(&scenario.services[source.service].spec))
                })
                .collect(),
            sources,
            journeys: Slab::new(),
            events: BinaryHeap::new(),
            finished: Vec::new(),
        })
    }

    pub(super) fn run(mut self, on_second: &mut dyn FnMut()) -> ScenarioOutcome {
        let scenario = self.scenario;
        let last_s = scenario.duration_s.ceil().max(1.0) as u64;
        let longest_objective_s = scenario
            .services
            .iter()
            .map(|service| service.spec.objective.latency_s)
            .fold(0.0, f64::max);
        (0..self.sources.len()).for_each(|source| self.plan_entry(source));
        for end_s in 1.. {
            let applied_s = (end_s - 1) as f64 + DECISION_DELAY_S;
            self.run_until(applied_s);
            if end_s <= last_s {
                self.schedulers.place(applied_s, &mut self.deployments);
                for index in 0..self.deployments.len() {
                    self.touch(index, applied_s, None);
                }
            }
            self.run_until(end_s as f64);
            let deployments = self.deployments.par_iter_mut().with_min_len(LEAST_PER_THREAD);
            deployments.for_each(|deployment| deployment.close_second(end_s, last_s));
            for clients in self.clients.values_mut() {
                clients.judge_ended_windows();
            }
            on_second();
            if end_s >= last_s + longest_objective_s.ceil() as u64 && self.journeys.is_empty() {
                break;
            }
        }
        self.outcome(last_s as f64)
    }

    fn plan(&mut self, time_s: f64, event: Event) {
        self.events.push(Reverse((time_s.abs().to_bits(), event)));
    }

    fn plan_entry(&mut self, source: usize) {
        if let Some(arrival) = self.sources[source]
            .arrivals
            .next()
            .filter(|next| next.time_s < self.scenario.duration_s)
        {
            self.sources[source].next_work_s = arrival.service_s;
            self.plan(arrival.time_s, Event::Enter(source));
        }
    }

    /// Handles what happens before `until_s`, and leaves every pool at that moment.
    fn run_until(&mut self, until_s: f64) {
        while let Some(&Reverse((bits, event))) =
            self.events.peek().filter(|next| f64::from_bits(next.0.0) < until_s)
        {
            self.events.pop();
            let now_s = f64::from_bits(bits);
            match event {
                Event::Wake(index) if self.wakes_s[index] == now_s => {
                    self.wakes_s[index] = f64::INFINITY;
                    self.touch(index, now_s, None);
                }
                Event::Wake(_) => {}
                Event::Reach(tag) => self.reach(tag, now_s),
                Event::Enter(source) => self.enter(source, now_s),
            }
        }
        (0..self.deployments.len()).for_each(|index| self.touch(index, until_s, None));
    }

    fn enter(&mut self, source: usize, now_s: f64) {
        let tag = self.journeys.insert(Journey {
            source,
            hop: 0,
            began_s: now_s,
            own_work_s: self.sources[source].next_work_s,
        }) as u32;
        if let Some(clients) = self.clients.get_mut(&self.sources[source].service) {
            clients.begin(now_s, 1);
        }
        if self.journeys.len() > MAX_OPEN_JOURNEYS {
            self.end(tag, now_s, false)
        } else {
            self.reach(tag, now_s)
        }
        self.plan_entry(source);
    }

    fn reach(&mut self, tag: u32, now_s: f64) {
        let journey = &mut self.journeys[tag as usize];
        let index = self.sources[journey.source].hops[journey.hop].deployment;
        let deployment = &mut self.deployments[index];
        let work_s = journey.own_work_s.take().unwrap_or_else(|| deployment.draw_work_s());
        deployment.count_arrival(now_s);
        self.touch(index, now_s, Some(Request { arrival_s: now_s, work_s, tag }));
    }

    /// Brings a pool to `now_s`, perhaps with a new request, and passes on those that it has finished.
    fn touch(&mut self, index: usize, now_s: f64, request: Option<Request>) {
        let pool = &mut self.deployments[index].pool;
        let mut done = |finished| self.finished.push(finished);
        pool.advance(now_s, &mut done);
        request.into_iter().for_each(|request| pool.arrive(request, &mut done));
        let wake_s = pool.next_event_s().max(now_s);
        if wake_s < self.wakes_s[index] {
            self.wakes_s[index] = wake_s;
            self.plan(wake_s, Event::Wake(index));
        }
        while let Some(finished) = self.finished.pop() {
            self.deployments[index].record(&finished);
            let (tag, journey) =
                (finished.request.tag, &mut self.journeys[finished.request.tag as usize]);
            let hops = &self.sources[journey.source].hops;
            let left_s =
                finished.request.arrival_s + finished.latency_s + hops[journey.hop].network_s;
            journey.hop += 1;
            if finished.ok && journey.hop < hops.len() {
                self.plan(left_s.max(now_s), Event::Reach(tag))
            } else {
                self.end(tag, left_s, finished.ok)
            }
        }
    }

    fn end(&mut self, tag: u32, ended_s: f64, ok: bool) {
        let Journey { source, began_s, .. } = self.journeys.remove(tag as usize);
        let service = self.sources[source].service;
        let spec = &self.scenario.services[service].spec;
        let (latency_s, longest_s) = (ended_s - began_s, spec.timeout_s + spec.network_s);
        if let Some(clients) = self.clients.get_mut(&service) {
            clients.end(began_s, latency_s.min(longest_s), ok && latency_s <= longest_s);
        }
    }

    fn outcome(&self, duration_s: f64) -> ScenarioOutcome {
        let deployments: Vec<_> = self
            .deployments
            .iter()
            .map(|deployment| deployment.outcome(self.scenario, duration_s))
            .collect();
        let of_entry = |(service, clients): (&usize, &Scorekeeper)| {
            let hops = self
                .sources
                .iter()
                .filter(|source| source.service == *service)
                .flat_map(|source| &source.hops);
            let mut measures = clients.measures();
            for index in hops.map(|hop| hop.deployment).collect::<BTreeSet<_>>() {
                let part = &deployments[index].measures;
                measures.mean_replicas += part.mean_replicas;
                measures.peak_replicas += part.peak_replicas;
                measures.starts += part.starts;
                measures.threshold_updates += part.threshold_updates;
            }
            EntryOutcome {
                service: self.scenario.services[*service].name.clone(),
                requests: measures.requests,
                measures,
            }
        };
        ScenarioOutcome { end_to_end: self.clients.iter().map(of_entry).collect(), deployments }
    }
}
