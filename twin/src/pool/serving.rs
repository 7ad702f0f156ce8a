//! A request's way through a pool, from its arrival to its end.

use super::{
    Finished, Pool, Request, lesser,
    replica::{Job, Phase},
    sharing::Sharing,
};

/// Beyond this many open requests a pool refuses more, so that a hopeless overload stays within memory.
const MAX_OPEN_REQUESTS: u32 = 1_000_000;

// The code is compiled once for each kind of pool, without what that kind never needs.
const ANY: u8 = 0;
/// Its jobs do not slow each other down.
const UNSHARED: u8 = 1;
/// Nor is it metered.
const BARE: u8 = 2;

impl Pool {
    /// Sends in each request at its time, and advances to `until_s`.
    #[inline]
    pub fn serve(&mut self, requests: &[Request], until_s: f64, done: &mut impl FnMut(Finished)) {
        if self.sharing.is_some() {
            self.serve_each::<ANY>(requests, until_s, done);
        } else if self.is_metered {
            self.serve_each::<UNSHARED>(requests, until_s, done);
        } else {
            self.serve_each::<BARE>(requests, until_s, done);
        }
    }

    /// Handles all that happens up to `until_s`.
    #[inline]
    pub fn advance(&mut self, until_s: f64, done: &mut impl FnMut(Finished)) {
        self.advance_to::<ANY>(until_s, done);
    }

    /// Sends in a request at the pool's present moment.
    #[inline]
    pub fn arrive(&mut self, request: Request, done: &mut impl FnMut(Finished)) {
        self.admit::<ANY>(request, done);
    }

    #[inline(always)]
    fn sharing<const KIND: u8>(&self) -> Option<&Sharing> {
        self.sharing.as_deref().filter(|_| KIND == ANY)
    }

    #[inline(never)]
    fn serve_each<const KIND: u8>(
        &mut self,
        requests: &[Request],
        until_s: f64,
        done: &mut impl FnMut(Finished),
    ) {
        for request in requests {
            if self.may_leave_events(request) {
                self.move_to::<KIND>(request.arrival_s);
            } else {
                self.advance_to::<KIND>(request.arrival_s, done);
            }
            self.admit::<KIND>(*request, done);
        }
        self.advance_to::<KIND>(until_s, done);
    }

    /// Whether the ends and starts before `request` can wait until after it. Several arrivals in a row, and then
    /// several ends, are easier for a processor to predict.
    ///
    /// The request goes to the longest idle replica, whatever has ended since, so no result changes.
    #[inline(always)]
    fn may_leave_events(&self, request: &Request) -> bool {
        self.rotation.has_idle() && self.held.is_empty() && self.ends.has_room_at(request.arrival_s)
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_event_s(&self) -> f64 {
        self.first_end_s::<ANY>().min(self.next_rare_event_s())
    }

    #[inline(always)]
    fn first_end_s<const KIND: u8>(&self) -> f64 {
        match self.sharing::<KIND>() {
            Some(sharing) => sharing.first_end().time_s(),
            None => self.ends.first_s(),
        }
    }

    #[inline(always)]
    fn next_rare_event_s(&self) -> f64 {
        let ready_s = self.starting.front().map_or(f64::INFINITY, |start| start.0);
        self.held.front().map_or(ready_s, |oldest| ready_s.min(oldest.arrival_s + self.timeout_s))
    }

    #[inline(always)]
    fn advance_to<const KIND: u8>(&mut self, until_s: f64, done: &mut impl FnMut(Finished)) {
        loop {
            let (end_s, mut rare_s) = (self.first_end_s::<KIND>(), f64::INFINITY);
            if self.starting.len() + self.held.len() > 0 {
                rare_s = self.next_rare_event_s();
            }
            if end_s <= lesser(until_s, rare_s) {
                self.finish::<KIND>(end_s, done);
            } else if rare_s <= until_s {
                self.handle_rare_event(rare_s, done);
            } else {
                return self.move_to::<KIND>(until_s);
            }
        }
    }

    #[inline(always)]
    fn admit<const KIND: u8>(&mut self, request: Request, done: &mut impl FnMut(Finished)) {
        self.open += 1;
        if self.open > MAX_OPEN_REQUESTS {
            self.fail(request, done);
        } else if self.held.is_empty()
            && let Some(index) = self.rotation.assign(self.model.slots)
        {
            self.dispatch::<KIND>(request, index, done);
        } else {
            self.held.push_back(request);
        }
    }

    /// It may step back, to an event that was left. An integral is the sum of each change times the time
    /// after it, in any order, so it stays exact.
    #[inline(always)]
    fn move_to<const KIND: u8>(&mut self, time_s: f64) {
        if KIND != BARE && self.is_metered {
            let elapsed_s = time_s - self.now_s;
            self.integrals.request_s += elapsed_s * f64::from(self.open);
            self.integrals.busy_replica_s += elapsed_s * self.busy_replicas;
        }
        self.now_s = time_s;
    }

    #[cold]
    fn handle_rare_event(&mut self, time_s: f64, done: &mut impl FnMut(Finished)) {
        self.move_to::<ANY>(time_s);
        self.count_replica_time();
        if let Some((_, index)) = self.starting.pop_front_if(|start| start.0 <= time_s) {
            self.replicas[index as usize].phase = Phase::Ready;
            self.rotation.join(index, self.replicas[index as usize].is_remote);
            self.last_startup_s = Some(self.model.startup_s);
            // Replicas that were started together share what has been held.
            if self.starting.front().is_none_or(|next| next.0 > time_s) {
                self.release_held(done);
            }
        } else if let Some(request) = self.held.pop_front() {
            self.fail(request, done);
        }
    }

    #[inline(never)]
    fn release_held(&mut self, done: &mut impl FnMut(Finished)) {
        while let Some(&request) = self.held.front() {
            let Some(index) = self.rotation.assign(self.model.slots) else { return };
            self.held.pop_front();
            self.dispatch::<ANY>(request, index, done);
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

    /// Call once the rotation has assigned the request to this replica.
    #[inline(always)]
    fn dispatch<const KIND: u8>(
        &mut self,
        request: Request,
        index: u32,
        done: &mut impl FnMut(Finished),
    ) {
        let replica = &mut self.replicas[index as usize];
        let has_slot = replica.working < self.model.slots;
        if !has_slot
            && self.model.queue_limit.is_some_and(|limit| replica.queue.len() >= limit as usize)
        {
            self.rotation.release(index, replica);
            return self.fail(request, done);
        }
        if KIND != BARE
            && let Some(clock) = &mut self.occupancy
        {
            clock.advance(replica, self.now_s, 0.0);
        }
        replica.requests = replica.requests.wrapping_add(1);
        replica.outstanding += 1;
        let outstanding = replica.outstanding;
        let job = Job { request, dispatched_s: self.now_s, outstanding, replica: index };
        let job_index = self.jobs.insert(job) as u32;
        if has_slot {
            replica.working += 1;
            self.begin::<KIND>(job_index, index, request);
        } else {
            replica.queue.push_back(job_index);
        }
    }

    /// Call when a replica's working count has changed.
    #[inline(always)]
    fn meter_cpu<const KIND: u8>(&mut self, index: u32) {
        if KIND != BARE && self.is_metered {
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
    fn begin<const KIND: u8>(&mut self, job_index: u32, index: u32, request: Request) {
        self.meter_cpu::<KIND>(index);
        let has_waited = request.arrival_s < self.now_s;
        let work_s = request.work_s * if has_waited { self.model.queued_stretch } else { 1.0 };
        if self.sharing::<KIND>().is_some() {
            self.share(index, Some((job_index, work_s)));
        } else {
            self.ends.push(job_index, self.now_s, work_s);
        }
    }

    /// Of a job whose answer is whole at `end_s`.
    #[inline(always)]
    pub(super) fn outcome(&self, job: &Job, end_s: f64) -> Finished {
        let round_trip_s = self.replicas[job.replica as usize].site.round_trip_s;
        let latency_s = end_s - job.request.arrival_s + round_trip_s;
        Finished {
            request: job.request,
            latency_s: lesser(latency_s, self.timeout_s),
            served_s: end_s - job.dispatched_s,
            outstanding: job.outstanding,
            ok: latency_s <= self.timeout_s,
            flowed_s: 0.0,
            longest_gap_s: 0.0,
        }
    }

    #[inline(always)]
    fn finish<const KIND: u8>(&mut self, end_s: f64, done: &mut impl FnMut(Finished)) {
        self.move_to::<KIND>(end_s);
        let job_index = match self.sharing::<KIND>() {
            Some(sharing) => sharing.first_end().job(),
            None => self.ends.pop(),
        };
        let job = self.jobs.remove(job_index as usize);
        let replica = &mut self.replicas[job.replica as usize];
        if KIND != BARE
            && let Some(clock) = &mut self.occupancy
        {
            clock.advance(replica, end_s, 1.0);
        }
        replica.outstanding -= 1;
        self.rotation.release(job.replica, replica);
        replica.working -= 1;
        let (is_ready, has_queue) = (replica.phase == Phase::Ready, !replica.queue.is_empty());
        self.meter_cpu::<KIND>(job.replica);
        self.open -= 1;
        done(match self.sharing::<KIND>().and_then(|it| it.stream(job_index)) {
            Some(stream) => self.stream_outcome(&job, stream, end_s),
            None => self.outcome(&job, end_s),
        });

        if self.sharing::<KIND>().is_some() {
            self.share(job.replica, None);
        }
        if has_queue {
            self.serve_queue::<KIND>(job.replica, done);
        }
        if !is_ready {
            self.remove_if_drained(job.replica);
        } else if !self.held.is_empty() {
            self.release_held(done);
        }
    }

    #[cold]
    fn remove_if_drained(&mut self, index: u32) {
        if self.replicas[index as usize].outstanding == 0 {
            self.count_replica_time();
            self.replicas[index as usize].phase = Phase::Gone;
            self.vacant.push(index);
            self.draining -= 1;
        }
    }

    /// Gives a replica's free slots to the requests that wait there.
    #[inline(always)]
    fn serve_queue<const KIND: u8>(&mut self, index: u32, done: &mut impl FnMut(Finished)) {
        loop {
            let replica = &mut self.replicas[index as usize];
            let has_slot = replica.working < self.model.slots;
            let Some(next) = replica.queue.pop_front_if(|_| has_slot) else { return };
            let request = self.jobs[next as usize].request;
            if self.now_s - request.arrival_s < self.timeout_s {
                replica.working += 1;
                self.begin::<KIND>(next, index, request);
            } else {
                // Its client has gone, so it is dropped unserved.
                replica.outstanding -= 1;
                self.rotation.release(index, replica);
                self.jobs.remove(next as usize);
                self.fail(request, done);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use common::{service_time::ServiceTime, spec::Balancer};

    use super::*;
    use crate::{
        Sampler, Traffic,
        pool::{ReplicaModel, Site},
        seeded,
    };

    /// Each request's outcome, and the pool's integrals. Replicas drain, and become ready within a second.
    fn run(model: ReplicaModel, balancer: Balancer, is_stepped: bool) -> (Vec<Finished>, [f64; 4]) {
        let traffic = Traffic::steady(40.0, 600.0);
        let (mut add_before, mut requests) = (traffic.arrivals_before(1), Vec::new());
        let (sampler, mut rng) = (Sampler::new(&ServiceTime::lognormal(0.2, 0.5)), seeded(1, 1));
        let (mut pool, mut all) = (Pool::new(0.0, model, balancer, 2.0, seeded(1, 2)), Vec::new());
        pool.add_ready(Site { node: 1, round_trip_s: 0.03 });
        let done = &mut |done| all.push(done);
        for end_s in 1..=600u32 {
            pool.scale_to([12, 30, 9, 6, 11][end_s as usize / 10 % 5]);
            requests.clear();
            add_before(end_s.into(), &mut requests);
            sampler.draw_work(&mut rng, &mut requests);
            if is_stepped {
                for request in requests.drain(..) {
                    pool.advance(request.arrival_s, done);
                    pool.arrive(request, done);
                }
            }
            pool.serve(&requests, end_s.into(), done);
        }
        let sums = pool.integrals();
        (all, [sums.request_s, sums.busy_replica_s, sums.replica_s, sums.ready_replica_s])
    }

    #[test]
    fn a_held_request_times_out_on_time_beside_a_replica_that_was_added_ready() {
        let model = ReplicaModel::new(1, 0.0);
        let mut pool = Pool::new(0.0, model, Balancer::LeastOutstanding, 1.0, seeded(1, 2));
        let (request, mut oks) =
            (|arrival_s| Request { arrival_s, work_s: 0.1, tag: 0 }, Vec::new());
        pool.serve(&[request(0.1)], 0.5, &mut |done| oks.push(done.ok));
        pool.add_ready(Site::default());
        pool.serve(&[request(1.2)], 2.0, &mut |done| oks.push(done.ok));
        assert_eq!(oks, [false, true]);
    }

    #[test]
    fn ends_that_are_left_for_later_come_out_as_if_each_were_handled_in_time() {
        let plain = ReplicaModel::new(1, 2.5);
        let limited = ReplicaModel { slots: 2, queue_limit: Some(1), ..plain };
        let shared = ReplicaModel { slots: 4, cores: Some(1.0), ..plain };
        for model in [plain, limited, shared] {
            for balancer in [Balancer::LeastOutstanding, Balancer::SharedQueue] {
                let [batched, stepped] = [false, true].map(|it| run(model, balancer, it));
                assert!(batched.0.len() > 20_000 && batched.0 == stepped.0, "{model:?}");
                for (left, right) in batched.1.into_iter().zip(stepped.1) {
                    assert!((left / right - 1.0).abs() < 1e-9, "{model:?}: {left}, {right}");
                }
            }
        }
    }
}
