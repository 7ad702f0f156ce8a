//! Chooses a replica for each request, and holds requests, oldest first, while there is none.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use common::{message::BackendLoad, spec::Balancer};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::backend::Backend;

/// Held requests leave this many at a time, and each that connects lets more go, so that a long
/// queue does not storm a replica whose backlog has room for one.
const RELEASE_BATCH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RouteTarget {
    pub(crate) address: SocketAddr,
    /// In another cluster.
    pub(crate) is_remote: bool,
}

#[derive(Default)]
pub(super) struct LoadBalancer(Mutex<BalancerState>);

/// A request's arrival, and a number to tell equal times apart.
type Place = (Instant, u64);

#[derive(Default)]
struct BalancerState {
    rule: Balancer,
    max_held: usize,
    routed: Vec<(RouteTarget, Arc<Backend>)>,
    /// Out of rotation, with requests still open.
    draining: Vec<Arc<Backend>>,
    next_index: usize,
    held: BTreeMap<Place, oneshot::Sender<Lease>>,
    ever_held: u64,
}

/// One request's claim on a backend.
pub(super) struct Lease {
    pub(super) backend: Arc<Backend>,
    outstanding: u32,
    pub(super) dispatched: Instant,
    pub(super) was_held: bool,
    is_aside: bool,
}

impl Lease {
    /// The backend's count at dispatch, this request included, less those that it has refused since.
    pub(super) fn outstanding(&self) -> u32 {
        self.outstanding.saturating_sub(self.backend.refusals.open_at(self.dispatched)).max(1)
    }

    /// The request stays open, but no longer counts as work.
    pub(super) fn set_aside(&mut self) {
        if !std::mem::replace(&mut self.is_aside, true) {
            self.backend.streams.fetch_add(1, Relaxed);
            self.backend.outstanding.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_aside {
            self.backend.streams.fetch_sub(1, Relaxed);
        } else {
            self.backend.outstanding.fetch_sub(1, Relaxed);
        }
    }
}

impl BalancerState {
    /// The backend in rotation with the fewest requests, then streams. Ties rotate.
    fn least_busy(&self, is_remote: bool) -> Option<usize> {
        let start = self.next_index.min(self.routed.len());
        let load =
            |backend: &Backend| (backend.outstanding.load(Relaxed), backend.streams.load(Relaxed));
        (start..self.routed.len())
            .chain(0..start)
            .filter(|index| self.is_usable(*index, is_remote))
            .min_by_key(|index| load(&self.routed[*index].1))
    }

    fn is_usable(&self, index: usize, is_remote: bool) -> bool {
        let (target, backend) = &self.routed[index];
        target.is_remote == is_remote
            && backend.is_up()
            && (!backend.is_ejected.load(Relaxed) || self.has_only_ejected())
    }

    /// The others may have gone since the last review.
    fn has_only_ejected(&self) -> bool {
        self.routed.iter().all(|(_, backend)| backend.is_ejected.load(Relaxed) || !backend.is_up())
    }

    fn choose(&self) -> Option<usize> {
        let outstanding = |index: usize| self.routed[index].1.outstanding.load(Relaxed);
        let (local, remote) = (self.least_busy(false), self.least_busy(true));
        let Some(local) = local else { return remote };
        if remote.is_some_and(|remote| outstanding(remote) < outstanding(local)) {
            return remote;
        }
        let mut usable = (0..self.routed.len()).filter(|index| self.is_usable(*index, false));
        match self.rule {
            Balancer::RoundRobin => {
                usable.clone().find(|index| *index >= self.next_index).or(usable.next())
            }
            Balancer::Random => usable.nth(fastrand::usize(..usable.clone().count().max(1))),
            _ => None,
        }
        .or(Some(local))
    }

    fn dispatch(&mut self, now: Instant, was_held: bool) -> Option<Lease> {
        let index = self.choose()?;
        self.next_index = index + 1;
        let backend = self.routed[index].1.clone();
        let outstanding = backend.outstanding.fetch_add(1, Relaxed) + 1;
        Some(Lease { backend, outstanding, dispatched: now, was_held, is_aside: false })
    }

    fn release_held(&mut self) {
        for _ in 0..RELEASE_BATCH.min(self.held.len()) {
            let Some(lease) = self.dispatch(Instant::now(), true) else { return };
            if let Some((_, waiter)) = self.held.pop_first() {
                // A request that has given up drops its lease.
                let _ = waiter.send(lease);
            }
        }
    }

    fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.routed.iter().map(|(_, backend)| backend).chain(&self.draining)
    }
}

impl LoadBalancer {
    pub(super) fn configure(&self, rule: Balancer, max_held: usize) {
        let mut state = self.0.lock();
        (state.rule, state.max_held) = (rule, max_held);
    }

    pub(super) fn route_to(self: &Arc<Self>, targets: &[RouteTarget]) {
        let mut state = self.0.lock();
        if state.routed.iter().map(|(target, _)| target).eq(targets) {
            return;
        }
        let mut known: BTreeMap<_, _> =
            state.backends().map(|backend| (backend.address, backend.clone())).collect();
        let mut backend_at = |address| {
            known.remove(&address).unwrap_or_else(|| Backend::new(address, Arc::downgrade(self)))
        };
        state.routed = targets.iter().map(|target| (*target, backend_at(target.address))).collect();
        state.draining = known.into_values().collect();
        // An idle connection would keep a replica that is told to stop waiting.
        state.draining.iter().for_each(|backend| backend.close_idle());
        state.release_held();
    }

    /// A lease at once, unless there is no replica or others are waiting for one.
    pub(super) fn try_lease(&self, now: Instant) -> Option<Lease> {
        let mut state = self.0.lock();
        if state.held.is_empty() { state.dispatch(now, false) } else { None }
    }

    /// Waits for a lease; `None` if too many wait already.
    pub(super) async fn hold(&self, arrived: Instant) -> Option<Lease> {
        struct Held<'a>(&'a LoadBalancer, Place);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.0.lock().held.remove(&self.1);
            }
        }
        let (waiter, lease) = oneshot::channel();
        let _held = {
            let mut state = self.0.lock();
            if state.held.len() >= state.max_held {
                return None;
            }
            state.ever_held += 1;
            let place = (arrived, state.ever_held);
            state.held.insert(place, waiter);
            state.release_held();
            Held(self, place)
        };
        lease.await.ok()
    }

    pub(super) fn release_held(&self) {
        self.0.lock().release_held();
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.0.lock().held.is_empty()
    }

    pub(super) fn is_refused_by_all(&self) -> bool {
        self.0.lock().routed.iter().all(|(_, backend)| backend.is_refusing())
    }

    pub(super) fn open_on(&self, address: SocketAddr) -> u32 {
        let state = self.0.lock();
        state
            .backends()
            .filter(|backend| backend.address == address)
            .map(|backend| backend.open())
            .sum()
    }

    pub(super) fn routed(&self) -> Vec<Arc<Backend>> {
        self.0.lock().routed.iter().map(|(_, backend)| backend.clone()).collect()
    }

    pub(super) fn finishing(&self) -> Vec<SocketAddr> {
        let state = self.0.lock();
        let streaming = state.draining.iter().filter(|backend| backend.flowing.load(Relaxed) > 0);
        streaming.map(|backend| backend.address).collect()
    }

    /// Those that are draining too.
    pub(super) fn backends(&self) -> Vec<Arc<Backend>> {
        self.0.lock().backends().cloned().collect()
    }

    /// Each backend's load since the last call, which also tidies up.
    pub(super) fn take_loads(&self) -> Vec<BackendLoad> {
        let mut state = self.0.lock();
        state.draining.retain(|backend| backend.open() > 0);
        state.release_held();
        state.backends().for_each(|backend| backend.close_stale());
        let load = |backend: &Arc<Backend>| BackendLoad {
            address: backend.address,
            requests: backend.requests.swap(0, Relaxed),
            outstanding: backend.outstanding.load(Relaxed),
        };
        state.backends().map(load).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balancer(rule: Balancer, remote: &[bool]) -> Arc<LoadBalancer> {
        let balancer = Arc::<LoadBalancer>::default();
        balancer.configure(rule, 1);
        let target = |(port, is_remote): (u16, &bool)| RouteTarget {
            address: ([127, 0, 0, 1], port).into(),
            is_remote: *is_remote,
        };
        balancer.route_to(&(1..).zip(remote).map(target).collect::<Vec<_>>());
        balancer
    }

    fn lease(balancer: &LoadBalancer) -> Lease {
        balancer.try_lease(Instant::now()).unwrap()
    }

    fn ports_of_brief_requests(balancer: &LoadBalancer, count: usize) -> Vec<u16> {
        (0..count).map(|_| lease(balancer).backend.address.port()).collect()
    }

    #[test]
    fn only_least_outstanding_avoids_a_busy_replica() {
        for (rule, ports) in
            [(Balancer::LeastOutstanding, [2, 3, 2, 3]), (Balancer::RoundRobin, [2, 3, 1, 2])]
        {
            let balancer = balancer(rule, &[false; 3]);
            let _busy = lease(&balancer);
            assert_eq!(ports_of_brief_requests(&balancer, 4), ports);
        }
        let ports = ports_of_brief_requests(&balancer(Balancer::Random, &[false; 3]), 200);
        assert!((1..=3).all(|port| ports.contains(&port)));
    }

    #[test]
    fn a_remote_replica_needs_strictly_fewer_requests() {
        let balancer = balancer(Balancer::LeastOutstanding, &[true, false]);
        assert_eq!(ports_of_brief_requests(&balancer, 3), [2, 2, 2]);
        let open = [(); 4].map(|()| lease(&balancer));
        assert_eq!(open.each_ref().map(|lease| lease.backend.address.port()), [2, 1, 2, 1]);
    }

    #[test]
    fn a_replica_out_of_rotation_is_reported_while_a_stream_is_open() {
        let balancer = balancer(Balancer::LeastOutstanding, &[false]);
        let mut stream = lease(&balancer);
        stream.set_aside();
        balancer.route_to(&[]);
        assert_eq!(balancer.take_loads().len(), 1);
        drop(stream);
        assert_eq!(balancer.take_loads(), []);
    }
}
