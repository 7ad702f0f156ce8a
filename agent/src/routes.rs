//! A service's routes between two reports, in bounded memory.

use common::{message::RouteTraffic, route};
use fnv::FnvHashMap;
use slab::Slab;

/// Past the first count a new path stands under its first segment, and past the second under no name.
const MAX_WHOLE_ROUTES: usize = 48;
const MAX_ROUTES: usize = 64;
/// A route keeps its place for this many reports for each request that it has had, up to the second figure.
const REPORTS_PER_REQUEST: u32 = 10;
const MAX_IDLE_REPORTS: u32 = 3_600;
const LATENCY_MEMORY_REQUESTS: f64 = 100.0;

/// `T` is what a source keeps of a route from one report to the next.
#[derive(Default)]
pub(crate) struct RouteTable<T> {
    ignore: Vec<String>,
    /// Too small for chosen collisions to slow it.
    by_name: FnvHashMap<String, usize>,
    routes: Slab<TrackedRoute<T>>,
    name: String,
}

#[derive(Default)]
pub(crate) struct TrackedRoute<T> {
    pub(crate) traffic: RouteTraffic,
    pub(crate) known: T,
    /// Requests that hold its index.
    pub(crate) open: u32,
    reports_left: u32,
}

impl<T> TrackedRoute<T> {
    /// For a source that knows no queue, and so takes the mean latency of `requests` for their work.
    pub(crate) fn note_latency(&mut self, requests: f64, mean_s: f64) {
        let before_s = self.traffic.work_s.unwrap_or(mean_s);
        let gain = requests / (requests + LATENCY_MEMORY_REQUESTS);
        self.traffic.work_s = Some((before_s + gain * (mean_s - before_s)).min(86_400.0));
    }
}

impl<T: Default> RouteTable<T> {
    /// A path that a pattern matches stands under that pattern, however many routes there are.
    pub(crate) fn set_ignore(&mut self, patterns: &[String]) {
        self.ignore = patterns.to_vec();
    }

    pub(crate) fn is_ignored(&self, index: usize) -> bool {
        self.ignore.contains(&self.routes[index].traffic.route)
    }

    /// Counts an arrival, and returns its route as [`Self::find`] does.
    pub(crate) fn arrive(&mut self, target: &str) -> usize {
        let index = self.find(target);
        let arrivals = &mut self.routes[index].traffic.arrivals;
        *arrivals = arrivals.saturating_add(1);
        index
    }

    /// The index holds until the next report, and for as long as `open` is above 0.
    pub(crate) fn find(&mut self, target: &str) -> usize {
        let pattern = route::first_match(&self.ignore, target);
        match pattern {
            Some(pattern) => pattern.clone_into(&mut self.name),
            None if target.starts_with('/') => route::fold(target, &mut self.name),
            None => self.name.clear(),
        }
        let index = match self.by_name.get(&self.name) {
            Some(index) => *index,
            None => self.find_room(pattern.is_some()),
        };
        let route = &mut self.routes[index];
        route.reports_left = (route.reports_left + REPORTS_PER_REQUEST).min(MAX_IDLE_REPORTS);
        index
    }

    fn find_room(&mut self, is_pattern: bool) -> usize {
        if !is_pattern && self.routes.len() >= MAX_WHOLE_ROUTES {
            if let Some((end, _)) = self.name.match_indices('/').nth(1) {
                self.name.replace_range(end.., "/*");
            }
            let is_worth_a_place = self.name.ends_with("/*") && self.routes.len() < MAX_ROUTES;
            if !is_worth_a_place && !self.by_name.contains_key(&self.name) {
                self.name.clear();
            }
        }
        *self.by_name.entry(self.name.clone()).or_insert_with(|| {
            let traffic = RouteTraffic { route: self.name.clone(), ..RouteTraffic::default() };
            self.routes.insert(TrackedRoute { traffic, ..TrackedRoute::default() })
        })
    }

    pub(crate) fn indices(&self) -> Vec<usize> {
        self.routes.iter().map(|(index, _)| index).collect()
    }

    /// The routes on which something has happened since the last call.
    pub(crate) fn take(&mut self) -> Vec<RouteTraffic> {
        let mut taken = Vec::new();
        self.routes.retain(|_, route| {
            let RouteTraffic { route: name, work_s, .. } = &route.traffic;
            let quiet = RouteTraffic { route: name.clone(), work_s: *work_s, ..Default::default() };
            if route.traffic != quiet {
                taken.push(std::mem::replace(&mut route.traffic, quiet));
            }
            route.reports_left = route.reports_left.saturating_sub(1);
            let stays = route.reports_left > 0 || route.open > 0;
            if !stays {
                self.by_name.remove(&route.traffic.route);
            }
            stays
        });
        taken
    }
}

impl<T> std::ops::Index<usize> for RouteTable<T> {
    type Output = TrackedRoute<T>;

    fn index(&self, index: usize) -> &Self::Output {
        &self.routes[index]
    }
}

impl<T> std::ops::IndexMut<usize> for RouteTable<T> {
    fn index_mut(&mut self, index: usize) -> &mut Self::Output {
        &mut self.routes[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_fills_the_table_only_for_a_while_and_never_hides_an_ignored_path() {
        let mut table = RouteTable::<()>::default();
        table.set_ignore(&["/users/7/export".into()]);
        let word =
            |n: u32| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
        for n in 0..10_000 {
            table.arrive(&format!("/{}/x", word(n)));
        }
        table.arrive("/users/7/export?all");
        let routes = table.take();
        assert_eq!(routes.len(), MAX_ROUTES + 2);
        assert_eq!(routes.iter().map(|route| route.arrivals).sum::<u32>(), 10_001);
        assert_eq!(routes.last().unwrap().route, "/users/7/export");

        (0..REPORTS_PER_REQUEST).for_each(|_| assert_eq!(table.take(), []));
        table.arrive("/orders/12");
        assert_eq!(table.take()[0].route, "/orders/*");
    }
}
