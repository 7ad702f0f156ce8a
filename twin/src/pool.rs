//! One service's replicas behind a balancer, simulated request by request.
//!
//! Call [`Pool::advance`] up to a moment before anything else at that moment; time never goes back.

mod agenda;
mod occupancy;
mod replica;
mod rotation;
mod terms;
mod tournament;

use std::collections::{BinaryHeap, VecDeque};

use agenda::{Agenda, Due};
use common::{
    message::{Counts, Occupancy, ReplicaState},
    spec::Balancer,
};
use occupancy::OccupancyClock;
use replica::{Job, Phase, SimulatedReplica};
use rotation::Rotation;
use slab::Slab;
pub use terms::{Finished, Integrals, ReplicaModel, Request, Site};
pub(crate) use terms::{FirstByte, ReplicaLoad};

use crate::Rng;

/// Beyond this many open requests a pool refuses more, so that a hopeless overload stays within memory.
const MAX_OPEN_REQUESTS: u32 = 1_000_000;

/// From the end of a report's second until its decision takes effect: two hops on the bus.
pub const DECISION_DELAY_S: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct Pool {
    pub model: ReplicaModel,
    balancer: Balancer,
    timeout_s: f64,
    rng: Rng,
    now_s: f64,
    replicas: Vec<SimulatedReplica>,
    /// Indices of replicas that are gone. The highest is used again first.
    vacant: BinaryHeap<u32>,
    rotation: Rotation,
    /// `(ready_s, replica)`, oldest first.
    starting: VecDeque<(f64, u32)>,
    draining: u32,
    jobs: Slab<Job>,
    /// Where speeds are shared, only the next end of each replica, whose index is its seat.
    ends: Agenda,
    /// Requests at the balancer: the shared queue, or those that wait for a first replica.
    held: VecDeque<Request>,
    open: u32,
    is_metered: bool,
    busy_replicas: f64,
    integrals: Integrals,
    occupancy: OccupancyClock,
    counted_until_s: f64,
    starts: u64,
    last_startup_s: Option<f64>,
    first_bytes: Vec<FirstByte>,
    /// On one replica, since the streams were last taken.
    most_flowing: u32,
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
            balancer,
            timeout_s,
            rng,
            now_s,
            replicas: Vec::new(),
            vacant: BinaryHeap::new(),
            rotation: Rotation::new(balancer),
            starting: VecDeque::new(),
            draining: 0,
            jobs: Slab::new(),
            ends: Agenda::default(),
            held: VecDeque::new(),
            open: 0,
            is_metered: true,
            busy_replicas: 0.0,
            integrals: Integrals::default(),
            occupancy: OccupancyClock::default(),
            counted_until_s: now_s,
            starts: 0,
            last_startup_s: None,
            first_bytes: Vec::new(),
            most_flowing: 0,
        }
    }

    /// For a pool that no gateway reports on: it keeps no occupancy, and no integrals but those of replicas.
    pub fn unmetered(self) -> Self {
        Self { is_metered: false, ..self }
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
        self.occupancy.take(&mut self.replicas, self.now_s)
    }

    /// The first bytes that have been sent since the last call, and the most streams that one replica has had.
    pub(crate) fn take_streams(&mut self) -> (Vec<FirstByte>, u32) {
        let sent = self.first_bytes.extract_if(.., |byte| byte.at_s <= self.now_s).collect();
        let flowing = self.replicas.iter().map(|replica| replica.working).max().unwrap_or(0);
        (sent, std::mem::replace(&mut self.most_flowing, flowing))
    }

    pub fn integrals(&mut self) -> Integrals {
        self.count_replica_time();
        self.integrals
    }

    /// Adds a replica that is already running, and so counts as no start.
    pub fn add_ready(&mut self, site: Site) {
        let index = self.add(site, Phase::Ready);
        self.rotation.join(index, self.replicas[index as usize].rank());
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
        let index = match self.starting.iter().rposition(|start| is_match(start.1)) {
            Some(position) => self.starting.remove(position)?.1,
            None => {
                let ready =
                    self.rotation.members().iter().copied().filter(|index| is_match(*index));
                let index = ready.min_by_key(|index| self.replicas[*index as usize].outstanding)?;
                self.rotation.leave(&[index]);
                index
            }
        };
        self.retire(index);
        Some(self.replicas[index as usize].site)
    }

    /// Call once it is neither starting nor in the rotation.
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
            self.rotation.leave(&leaving);
            for index in leaving {
                self.retire(index);
            }
        }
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

    /// Sends in each request at its time, and advances to `until_s`.
    #[inline(never)]
    pub fn serve(&mut self, requests: &[Request], until_s: f64, done: &mut impl FnMut(Finished)) {
        for request in requests {
            self.advance(request.arrival_s, done);
            self.arrive(*request, done);
        }
        self.advance(until_s, done);
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_event_s(&self) -> f64 {
        self.ends.first().time_s().min(self.next_rare_event_s())
    }

    #[inline(always)]
    fn next_rare_event_s(&self) -> f64 {
        let ready_s = self.starting.front().map_or(f64::INFINITY, |start| start.0);
        self.held.front().map_or(ready_s, |oldest| ready_s.min(oldest.arrival_s + self.timeout_s))
    }

    #[inline(always)]
    pub fn advance(&mut self, until_s: f64, done: &mut impl FnMut(Finished)) {
        loop {
            let (end, mut rare_s) = (self.ends.first(), f64::INFINITY);
            if self.starting.len() + self.held.len() > 0 {
                rare_s = self.next_rare_event_s();
            }
            if end.time_s() <= lesser(until_s, rare_s) {
                self.finish(end, done);
            } else if rare_s <= until_s {
                self.handle_rare_event(rare_s, done);
            } else {
                return self.move_to(until_s);
            }
        }
    }

    /// Sends in a request at the pool's present moment.
    #[inline(always)]
    pub fn arrive(&mut self, request: Request, done: &mut impl FnMut(Finished)) {
        self.open += 1;
        if self.open > MAX_OPEN_REQUESTS {
            self.fail(request, done);
        } else if let Some(index) = self.held.is_empty().then(|| self.pick()).flatten() {
            self.dispatch(request, index, done);
        } else {
            self.held.push_back(request);
        }
    }

    #[inline(always)]
    fn move_to(&mut self, time_s: f64) {
        if self.is_metered {
            let elapsed_s = time_s - self.now_s;
            self.integrals.request_s += elapsed_s * f64::from(self.open);
            self.integrals.busy_replica_s += elapsed_s * self.busy_replicas;
        }
        self.now_s = time_s;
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

    #[cold]
    fn handle_rare_event(&mut self, time_s: f64, done: &mut impl FnMut(Finished)) {
        self.move_to(time_s);
        self.count_replica_time();
        if let Some((_, index)) = self.starting.pop_front_if(|start| start.0 <= time_s) {
            self.replicas[index as usize].phase = Phase::Ready;
            self.rotation.join(index, self.replicas[index as usize].rank());
            self.last_startup_s = Some(self.model.startup_s);
            // Replicas that were started together share what has been held.
            if self.starting.front().is_none_or(|next| next.0 > time_s) {
                self.release_held(done);
            }
        } else if let Some(request) = self.held.pop_front() {
            self.fail(request, done);
        }
    }

    #[inline(always)]
    fn pick(&mut self) -> Option<u32> {
        let index = self.rotation.pick(&mut self.rng)?;
        (self.balancer != Balancer::SharedQueue
            || self.replicas[index as usize].outstanding < self.model.slots)
            .then_some(index)
    }

    #[inline(never)]
    fn release_held(&mut self, done: &mut impl FnMut(Finished)) {
        while let Some(&request) = self.held.front() {
            let Some(index) = self.pick() else { return };
            self.held.pop_front();
            self.dispatch(request, index, done);
        }
    }

    #[cold]
    fn fail(&mut self, request: Request, done: &mut impl FnMut(Finished)) {
        self.open -= 1;
        let latency_s = (self.now_s - request.arrival_s).min(self.timeout_s);
        done(Finished {
            request,
            latency_s,
            served_s: 0.0,
            outstanding: 0,
            ok: false,
            flowed_s: 0.0,
            longest_gap_s: 0.0,
        });
    }

    #[inline(always)]
    fn dispatch(&mut self, request: Request, index: u32, done: &mut impl FnMut(Finished)) {
        let replica = &mut self.replicas[index as usize];
        let has_slot = replica.working < self.model.slots;
        if !has_slot
            && self.model.queue_limit.is_some_and(|limit| replica.queue.len() >= limit as usize)
        {
            return self.fail(request, done);
        }
        if self.is_metered {
            self.occupancy.advance(replica, self.now_s, 0.0);
            replica.requests = replica.requests.wrapping_add(1);
        }
        replica.outstanding += 1;
        replica.working += u32::from(has_slot);
        let outstanding = replica.outstanding;
        self.rotation.rerank(index, replica.rank());
        let job = Job {
            request,
            dispatched_s: self.now_s,
            outstanding,
            replica: index,
            first_byte_at_s: f64::INFINITY,
            most_working: 0,
        };
        let job_index = self.jobs.insert(job) as u32;
        if has_slot {
            self.begin(job_index, index, request);
        } else {
            replica.queue.push_back(job_index);
        }
    }

    /// Call when a replica's working count has changed.
    #[inline(always)]
    fn meter_cpu(&mut self, index: u32) {
        if self.is_metered {
            let replica = &mut self.replicas[index as usize];
            let share = self.model.cpu_share(replica.working);
            let before = std::mem::replace(&mut replica.cpu_share, share);
            if replica.phase == Phase::Ready {
                self.busy_replicas += share - before;
            }
        }
    }

    /// Call once the job counts among its replica's working ones.
    #[inline(always)]
    fn begin(&mut self, job_index: u32, index: u32, request: Request) {
        self.meter_cpu(index);
        let has_waited = request.arrival_s < self.now_s;
        let work_s = request.work_s * if has_waited { self.model.queued_stretch } else { 1.0 };
        if self.model.has_shared_speed() {
            self.begin_sharing(job_index, index, work_s);
        } else {
            self.ends.push(Due::new(self.now_s + work_s, job_index));
        }
    }

    #[inline(never)]
    fn begin_sharing(&mut self, job_index: u32, index: u32, work_s: f64) {
        let (model, cores) = (&self.model, &mut self.replicas[index as usize].cores);
        self.ends
            .set(index, cores.change(self.now_s, |n| model.speed(n), Some((job_index, work_s))));
        if let Some(pace) = self.model.pace {
            self.begin_stream(job_index, pace.first_byte_s.min(work_s));
        }
    }

    #[inline(never)]
    fn end_sharing(&mut self, index: u32, now_s: f64) {
        let (model, cores) = (&self.model, &mut self.replicas[index as usize].cores);
        self.ends.set(index, cores.change(now_s, |n| model.speed(n), None));
    }

    #[inline(never)]
    fn begin_stream(&mut self, job_index: u32, first_byte_s: f64) {
        let job = &mut self.jobs[job_index as usize];
        job.first_byte_at_s = self.now_s + first_byte_s;
        let (job, replica) = (*job, &self.replicas[job.replica as usize]);
        for other in replica.cores.jobs() {
            let most = &mut self.jobs[other as usize].most_working;
            *most = replica.working.max(*most);
        }
        self.most_flowing = self.most_flowing.max(replica.working);
        let (at_s, round_trip_s) = (job.first_byte_at_s, replica.site.round_trip_s);
        self.first_bytes.push(FirstByte { at_s, answer: self.outcome(&job, at_s, round_trip_s) });
    }

    #[inline(always)]
    fn outcome(&self, job: &Job, end_s: f64, round_trip_s: f64) -> Finished {
        let answered_s = lesser(job.first_byte_at_s, end_s);
        let latency_s = answered_s - job.request.arrival_s + round_trip_s;
        Finished {
            request: job.request,
            latency_s: lesser(latency_s, self.timeout_s),
            served_s: end_s - job.dispatched_s,
            outstanding: job.outstanding,
            ok: latency_s <= self.timeout_s,
            flowed_s: end_s - answered_s,
            longest_gap_s: self.model.gap_s(job.most_working),
        }
    }

    #[inline(always)]
    fn finish(&mut self, end: Due, done: &mut impl FnMut(Finished)) {
        let job = self.jobs.remove(end.job() as usize);
        let index = job.replica as usize;
        if self.model.has_shared_speed() {
            self.end_sharing(job.replica, end.time_s());
        } else {
            self.ends.pop();
        }
        self.move_to(end.time_s());
        let replica = &mut self.replicas[index];
        if self.is_metered {
            self.occupancy.advance(replica, self.now_s, 1.0);
        }
        replica.working -= 1;
        replica.outstanding -= 1;
        let (round_trip_s, phase, mut rank) =
            (replica.site.round_trip_s, replica.phase, replica.rank());
        let has_queue = replica.outstanding > replica.working;
        self.meter_cpu(job.replica);
        self.open -= 1;
        done(self.outcome(&job, self.now_s, round_trip_s));

        if has_queue {
            self.serve_queue(job.replica, done);
            rank = self.replicas[index].rank();
        }
        if phase == Phase::Ready {
            self.rotation.rerank(job.replica, rank);
            if !self.held.is_empty() {
                self.release_held(done);
            }
        } else if self.replicas[index].outstanding == 0 {
            self.count_replica_time();
            self.replicas[index].phase = Phase::Gone;
            self.vacant.push(job.replica);
            self.draining -= 1;
        }
    }

    /// Gives a replica's free slots to the requests that wait there.
    #[inline(always)]
    fn serve_queue(&mut self, index: u32, done: &mut impl FnMut(Finished)) {
        loop {
            let replica = &mut self.replicas[index as usize];
            let has_slot = replica.working < self.model.slots;
            let Some(next) = replica.queue.pop_front_if(|_| has_slot) else { return };
            let request = self.jobs[next as usize].request;
            if self.now_s - request.arrival_s < self.timeout_s {
                replica.working += 1;
                self.begin(next, index, request);
            } else {
                // Its client has gone, so it is dropped unserved.
                replica.outstanding -= 1;
                self.jobs.remove(next as usize);
                self.fail(request, done);
            }
        }
    }
}
