//! What the proxy learns of each route: whether its requests are too small to size by, and whether its streams end.

use common::{message::LoadBin, series::OPERATIONAL_PATHS};

use crate::routes::{RouteTable, TrackedRoute};

/// A probe's route is weightless up to this time.
const MAX_PROBE_S: f64 = 0.050;
/// What another route must be within to become weightless, and to stay so. Each change of class upsets
/// the rate and the service time, so the two lie far apart.
const TO_BECOME: Bounds =
    Bounds { work_s: 0.010, of_usual_time: 0.1, of_all_work: 0.2, slots_each: 0.0 };
const TO_STAY: Bounds =
    Bounds { work_s: 0.030, of_usual_time: 0.3, of_all_work: 0.5, slots_each: 0.25 };
const RATE_GAIN: f64 = 1.0 / 30.0;
/// In a report, this many requests move the usual time halfway to theirs.
const HALFWAY_REQUESTS: f64 = 10.0;
/// Times that may hold a wait raise the usual time by at most this factor in a report.
const MAX_QUEUED_RISE: f64 = 1.05;
const MAX_ENDED_STREAMS: f32 = 8.0;

struct Bounds {
    /// The only one that holds for an ignored route.
    work_s: f64,
    of_usual_time: f64,
    of_all_work: f64,
    /// For each replica. Below this its share of the work does not matter, as at night.
    slots_each: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StreamKind {
    Unknown,
    /// They end by themselves, and are work until then.
    Finite,
    Idle,
}

#[derive(Default)]
pub(super) struct RouteKind {
    work_s: Option<f64>,
    /// Since the last report, the requests that found their replica least busy.
    least_queued: LoadBin,
    requests_per_report: f64,
    /// `None` until a report has been taken with the route timed.
    is_weightless: Option<bool>,
    /// Up with each stream that ends by itself, and down with each that does not.
    ended_streams: f32,
}

impl RouteKind {
    /// `outstanding` is the replica's count at dispatch.
    pub(super) fn record(&mut self, outstanding: u32, work_s: f64) {
        let least = &mut self.least_queued;
        if least.count == 0.0 || outstanding < least.outstanding {
            *least = LoadBin { outstanding, ..LoadBin::default() };
        }
        if outstanding == least.outstanding {
            least.record(work_s);
        }
        // A flood on a new route must be known within its first report.
        if self.is_weightless.is_none() {
            self.work_s = Some(self.work_s.map_or(work_s, |least_s| least_s.min(work_s)));
        }
    }

    pub(super) fn streams(&self) -> StreamKind {
        match self.ended_streams {
            0.0 => StreamKind::Unknown,
            0.0.. => StreamKind::Finite,
            _ => StreamKind::Idle,
        }
    }

    pub(super) fn note_finite_stream(&mut self) {
        self.ended_streams = (self.ended_streams.max(0.0) + 1.0).min(MAX_ENDED_STREAMS);
    }

    /// `weight` is 1 for a stream that went idle, and less for one that its client closed.
    pub(super) fn note_unended_stream(&mut self, weight: f32) {
        self.ended_streams = (self.ended_streams - weight).max(-1.0);
    }

    fn close_report(&mut self, arrivals: u32) {
        self.requests_per_report += RATE_GAIN * (f64::from(arrivals) - self.requests_per_report);
        let least = std::mem::take(&mut self.least_queued);
        if least.count > 0.0 {
            let mean_s = least.sum_s / least.count;
            let before_s = self.work_s.filter(|_| self.is_weightless.is_some()).unwrap_or(mean_s);
            let gain = least.count / (least.count + HALFWAY_REQUESTS);
            let most_s = if least.outstanding > 1 { MAX_QUEUED_RISE * before_s } else { f64::MAX };
            self.work_s = Some((before_s + gain * (mean_s - before_s)).min(most_s));
        }
    }

    fn busy_slots(&self) -> f64 {
        self.requests_per_report * self.work_s.unwrap_or(0.0)
    }
}

#[derive(Default)]
pub(super) struct Routes {
    pub(super) table: RouteTable<RouteKind>,
    /// The mean work on the routes that are judged and too long to be weightless; 0 if there are none.
    usual_work_s: f64,
    all_slots: f64,
    replicas: f64,
}

impl Routes {
    pub(super) fn is_weightless(&self, index: usize) -> bool {
        self.table[index].known.is_weightless.unwrap_or_else(|| self.is_within(index, &TO_BECOME))
    }

    fn is_within(&self, index: usize, bounds: &Bounds) -> bool {
        let route = &self.table[index];
        let Some(work_s) = route.known.work_s else { return false };
        let most_slots =
            (bounds.of_all_work * self.all_slots).max(bounds.slots_each * self.replicas);
        let is_minor = work_s <= bounds.of_usual_time * self.usual_work_s
            && route.known.busy_slots() < most_slots;
        work_s <= MAX_PROBE_S && OPERATIONAL_PATHS.contains(&route.traffic.route.as_str())
            || work_s <= bounds.work_s && (is_minor || self.table.is_ignored(index))
    }

    /// The work of a weightless request, which is its own time less any wait.
    pub(super) fn weightless_work_s(&self, index: usize) -> f64 {
        self.table[index].known.work_s.unwrap_or(0.0)
    }

    /// Call it before the table's traffic is taken.
    pub(super) fn close_report(&mut self, replicas: usize) {
        let (mut all_slots, mut usual) = (0.0, (0.0, 0.0));
        for index in self.table.indices() {
            let is_judged = !self.table.is_ignored(index);
            let route = &mut self.table[index];
            route.known.close_report(route.traffic.arrivals.saturating_sub(route.traffic.refused));
            all_slots += route.known.busy_slots();
            let is_long = route.known.work_s > Some(TO_BECOME.work_s);
            if is_judged && is_long && route.known.is_weightless != Some(true) {
                usual.0 += route.known.busy_slots();
                usual.1 += route.known.requests_per_report;
            }
        }
        self.usual_work_s = usual.0 / f64::max(usual.1, 1e-300);
        (self.all_slots, self.replicas) = (all_slots, replicas as f64);
        for index in self.table.indices() {
            let was_weightless = self.is_weightless(index);
            let is_weightless =
                self.is_within(index, if was_weightless { &TO_STAY } else { &TO_BECOME });
            let TrackedRoute { known, traffic, .. } = &mut self.table[index];
            known.is_weightless = known.work_s.map(|_| is_weightless);
            let is_load = !is_weightless && known.streams() != StreamKind::Idle;
            traffic.work_s = known.work_s.filter(|_| is_load);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One report of `(path, requests, work_s)`. Returns how many were taken as weightless.
    fn second(routes: &mut Routes, mix: &[(&str, u32, f64)]) -> u32 {
        let mut weightless = 0;
        for (path, _, work_s) in mix.iter().flat_map(|it| std::iter::repeat_n(it, it.1 as usize)) {
            let index = routes.table.arrive(path);
            weightless += u32::from(routes.is_weightless(index));
            routes.table[index].known.record(1, *work_s);
        }
        routes.close_report(3);
        routes.table.take();
        weightless
    }

    #[test]
    fn a_flood_of_quick_requests_is_weightless_from_its_second_request_until_it_slows() {
        let (mut routes, real) = (Routes::default(), ("/orders", 15, 0.15));
        (0..60).for_each(|_| assert_eq!(second(&mut routes, &[real]), 0));
        assert_eq!(second(&mut routes, &[real, ("/ping", 100, 0.002)]), 99);
        (0..300).for_each(|_| assert_eq!(second(&mut routes, &[real, ("/ping", 100, 0.002)]), 100));
        (0..60).for_each(|_| assert_eq!(second(&mut routes, &[real, ("/ping", 100, 0.015)]), 100));
        second(&mut routes, &[real, ("/ping", 100, 0.1)]);
        assert_eq!(second(&mut routes, &[real, ("/ping", 100, 0.1)]), 0);
    }

    #[test]
    fn quick_requests_that_are_the_work_are_not_weightless() {
        let export = ("/export", 1, 2.0);
        let mixes: [&[_]; 3] = [
            &[("/", 100, 0.002)],
            &[("/cached", 95, 0.005), ("/order", 5, 0.15)],
            &[("/", 99, 0.002), export],
        ];
        for mix in mixes {
            let mut routes = Routes::default();
            routes.table.set_ignore(&["/export".into()]);
            assert_eq!((0..100).map(|_| second(&mut routes, mix)).sum::<u32>(), 0, "{mix:?}");
        }
    }
}
