//! One service's replicas behind a balancer, simulated request by request.
//!
//! Call [`Pool::advance`] up to a moment before anything else at that moment; time never goes back between calls.

mod due;
mod occupancy;
mod ranking;
mod replica;
mod rotation;
mod serving;
mod sharing;
mod terms;
mod tournament;
mod wheel;

use std::collections::{BinaryHeap, VecDeque};

use common::{
    message::{Counts, Occupancy, ReplicaState},
    spec::Balancer,
};
use occupancy::OccupancyClock;
use replica::{Job, Phase, SimulatedReplica};
use rotation::Rotation;
use sharing::Sharing;
use slab::Slab;
pub(crate) use terms::ReplicaLoad;
pub use terms::{Finished, Integrals, ReplicaModel, Request, Site};
use wheel::Wheel;

use crate::Rng;

/// From the end of a report's second until its decision takes effect: two hops on the bus.
pub const DECISION_DELAY_S: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct Pool {
    pub model: ReplicaModel,
    timeout_s: f64,
    now_s: f64,
    replicas: Vec<SimulatedReplica>,
    /// Indices of replicas that are gone. The highest is used again first.
    vacant: BinaryHeap<u32>,
    rotation: Rotation,
    /// `(ready_s, replica)`, oldest first.
    starting: VecDeque<(f64, u32)>,
    draining: u32,
    jobs: Slab<Job>,
    /// Of the jobs that have a slot, unless they slow each other down.
    ends: Wheel,
    /// Set if jobs slow each other down.
    sharing: Option<Box<Sharing>>,
    /// Requests at the balancer: the shared queue, or those that wait for a first replica.
    held: VecDeque<Request>,
    open: u32,
    is_metered: bool,
    busy_replicas: f64,
    integrals: Integrals,
    occupancy: Option<OccupancyClock>,
    counted_until_s: f64,
    starts: u64,
    last_startup_s: Option<f64>,
}

/// One instruction, where `f64::min` takes five to look out for NaN.
#[inline(always)]
fn lesser(left: f64, right: f64) -> f64 {
    if left < right { left } else { right }
}

impl Pool {
    /// `model.cores` and `model.pace` must not change afterwards; the rest of `model` may.
    pub fn new(
        now_s: f64,
        model: ReplicaModel,
        balancer: Balancer,
        timeout_s: f64,
        rng: Rng,
    ) -> Self {
        Self {
            model,
            timeout_s,
            now_s,
            replicas: Vec::new(),
            vacant: BinaryHeap::new(),
            rotation: Rotation::new(balancer, rng),
            starting: VecDeque::new(),
            draining: 0,
            jobs: Slab::new(),
            ends: Wheel::default(),
            sharing: model.has_shared_speed().then(Box::default),
            held: VecDeque::new(),
            open: 0,
            is_metered: true,
            busy_replicas: 0.0,
            integrals: Integrals::default(),
            occupancy: Some(OccupancyClock::default()),
            counted_until_s: now_s,
            starts: 0,
            last_startup_s: None,
        }
    }

    /// For a pool that no gateway reports on: it keeps no occupancy, and no integrals but those of replicas.
    pub fn unmetered(self) -> Self {
        Self { is_metered: false, occupancy: None, ..self }
    }

    /// For a pool whose gateway reports on it with or without detail. Only the first has an occupancy.
    pub fn metered(self, is_detailed: bool) -> Self {
        Self { occupancy: self.occupancy.filter(|_| is_detailed), ..self }
    }

    pub fn counts(&self) -> Counts {
        Counts {
            ready: self.rotation.members().len() as u32,
            starting: self.starting.len() as u32,
            unready: 0,
            draining: self.draining,
        }
    }

    /// The sites of the starting and ready replicas, and whether each is ready.
    pub fn sites(&self) -> impl Iterator<Item = (Site, bool)> {
        let alive = self
            .replicas
            .iter()
            .filter(|replica| matches!(replica.phase, Phase::Starting | Phase::Ready));
        alive.map(|replica| (replica.site, replica.phase == Phase::Ready))
    }

    pub fn starts(&self) -> u64 {
        self.starts
    }

    pub fn open_requests(&self) -> u32 {
        self.open
    }

    /// The outstanding count that an open request finds on its replica, on average. It is 1 if there is none.
    pub fn crowding(&self) -> f64 {
        let counts = self.replicas.iter().map(|replica| u64::from(replica.outstanding));
        let (sum, squares) = counts.fold((0, 0), |(sum, squares), n| (sum + n, squares + n * n));
        squares.max(1) as f64 / sum.max(1) as f64
    }

    pub fn open_on_draining(&self) -> u32 {
        let draining = self.replicas.iter().filter(|replica| replica.phase == Phase::Draining);
        draining.take(self.draining as usize).map(|replica| replica.outstanding).sum()
    }

    /// The start-up time of a replica that has become ready since the last call.
    pub fn take_startup_s(&mut self) -> Option<f64> {
        self.last_startup_s.take()
    }

    pub(crate) fn take_loads(&mut self) -> impl Iterator<Item = ReplicaLoad> {
        (0..).zip(&mut self.replicas).filter_map(|(index, replica)| {
            let requests = std::mem::take(&mut replica.requests);
            let state = match replica.phase {
                Phase::Ready => ReplicaState::Ready,
                Phase::Draining => ReplicaState::Draining,
                Phase::Starting | Phase::Gone => return None,
            };
            Some(ReplicaLoad { index, state, requests, outstanding: replica.outstanding })
        })
    }

    pub(crate) fn take_occupancy(&mut self) -> Occupancy {
        let clock = self.occupancy.as_mut();
        clock.map(|clock| clock.take(&mut self.replicas, self.now_s)).unwrap_or_default()
    }

    pub fn integrals(&mut self) -> Integrals {
        self.count_replica_time();
        self.integrals
    }

    /// Adds a replica that is already running, and so counts as no start.
    pub fn add_ready(&mut self, site: Site) {
        let index = self.add(site, Phase::Ready);
        self.rotation.join(index, self.replicas[index as usize].is_remote);
    }

    pub fn start(&mut self, site: Site) {
        let index = self.add(site, Phase::Starting);
        let ready_s = (self.now_s + self.model.startup_s)
            .max(self.starting.back().map_or(0.0, |last| last.0));
        self.starting.push_back((ready_s, index));
        self.starts += 1;
    }

    /// Stops one replica among the matching sites: the newest starting one, else it drains the least busy.
    pub fn stop(&mut self, matches: impl Fn(Site) -> bool) -> Option<Site> {
        self.count_replica_time();
        let is_match = |index: u32| matches(self.replicas[index as usize].site);
        let starting = self.starting.iter().rposition(|start| is_match(start.1));
        let index = match starting {
            Some(position) => self.starting.remove(position)?.1,
            None => {
                let ready =
                    self.rotation.members().iter().copied().filter(|index| is_match(*index));
                ready.min_by_key(|index| self.replicas[*index as usize].outstanding)?
            }
        };
        self.retire(index);
        if starting.is_none() {
            self.update_rotation();
        }
        Some(self.replicas[index as usize].site)
    }

    /// Take a starting replica off that list first. For a ready one, update the rotation afterwards.
    fn retire(&mut self, index: u32) {
        let replica = &mut self.replicas[index as usize];
        self.busy_replicas -= replica.cpu_share;
        if replica.outstanding > 0 {
            replica.phase = Phase::Draining;
            self.draining += 1;
        } else {
            replica.phase = Phase::Gone;
            self.vacant.push(index);
        }
    }

    /// Starts or stops replicas, all at one site, until `count` are starting or ready.
    pub fn scale_to(&mut self, count: u32) {
        let alive = self.counts().alive();
        for _ in alive..count {
            self.start(Site::default());
        }
        let surplus = alive.saturating_sub(count) as usize;
        let cancelled = surplus.min(self.starting.len());
        for _ in 0..cancelled {
            self.stop(|_| true);
        }
        if surplus > cancelled {
            // Those that as many calls of `stop` would pick, in one pass.
            self.count_replica_time();
            let mut leaving = self.rotation.members().to_vec();
            leaving.sort_by_key(|index| self.replicas[*index as usize].outstanding);
            leaving.truncate(surplus - cancelled);
            for index in leaving {
                self.retire(index);
            }
            self.update_rotation();
        }
    }

    fn update_rotation(&mut self) {
        self.rotation.retain(|index| self.replicas[index as usize].phase == Phase::Ready);
    }

    /// Serves the next second's requests, and applies the count just decided once it has got here.
    #[inline]
    pub fn run_second(
        &mut self,
        replicas: u32,
        mut requests: &[Request],
        done: &mut impl FnMut(Finished),
    ) {
        let (applied_s, end_s) = (self.now_s + DECISION_DELAY_S, self.now_s + 1.0);
        if replicas != self.counts().alive() {
            let early = requests.partition_point(|request| request.arrival_s < applied_s);
            self.serve(&requests[..early], applied_s, done);
            self.scale_to(replicas);
            requests = &requests[early..];
        }
        self.serve(requests, end_s, done);
    }

    fn count_replica_time(&mut self) {
        let (elapsed_s, counts) = (self.now_s - self.counted_until_s, self.counts());
        self.integrals.replica_s += elapsed_s * f64::from(counts.total());
        self.integrals.ready_replica_s += elapsed_s * f64::from(counts.ready);
        self.counted_until_s = self.now_s;
    }

    fn add(&mut self, site: Site, phase: Phase) -> u32 {
        self.count_replica_time();
        let index = self.vacant.pop().map_or(self.replicas.len(), |index| index as usize);
        self.replicas.resize_with(self.replicas.len().max(index + 1), Default::default);
        let replica = &mut self.replicas[index];
        (replica.phase, replica.site, replica.is_remote) = (phase, site, site.round_trip_s > 0.0);
        index as u32
    }
}
