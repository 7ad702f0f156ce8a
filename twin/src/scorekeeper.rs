//! Judges requests as their clients see them, exactly and apart from any controller.

use common::spec::{Objective, ServiceSpec};

use crate::{Measures, Tally, pool::Finished};

/// The requests that arrived in one second.
#[derive(Clone, Copy, Debug, Default)]
struct Window {
    arrivals: u32,
    ended: u32,
    in_time: u32,
}

#[derive(Clone, Debug)]
pub struct Scorekeeper {
    objective: Objective,
    counts_requests: bool,
    tally: Tally,
    slow_requests: u64,
    /// From `first_second` on, those that are not yet judged.
    windows: Vec<Window>,
    first_second: f64,
}

impl Scorekeeper {
    pub fn new(spec: &ServiceSpec) -> Self {
        Self {
            objective: spec.objective,
            counts_requests: spec.counts_requests(),
            tally: Tally::default(),
            slow_requests: 0,
            windows: Vec::new(),
            first_second: 0.0,
        }
    }

    /// Counts requests that arrive in the second of `arrival_s`.
    #[inline]
    pub fn begin(&mut self, arrival_s: f64, count: u32) {
        let index = (arrival_s - self.first_second) as u32 as usize;
        if self.windows.len() <= index {
            self.windows.resize(index + 1, Window::default());
        }
        self.windows[index].arrivals += count;
    }

    /// Ends a request that has begun. Its latency includes the network.
    #[inline]
    pub fn end(&mut self, arrival_s: f64, latency_s: f64, ok: bool) {
        self.end_with(arrival_s, latency_s, ok, ok);
    }

    /// As [`Self::end`], for a simulated request.
    #[inline(always)]
    pub fn end_simulated(&mut self, done: &Finished, spec: &ServiceSpec) {
        let latency_s = done.latency_s + spec.network_s;
        self.end_with(done.request.arrival_s, latency_s, done.ok, done.is_sound(spec.chunk_gap_s));
    }

    #[inline(always)]
    fn end_with(&mut self, arrival_s: f64, latency_s: f64, ok: bool, is_sound: bool) {
        self.tally.add_request(latency_s, ok);
        let window = &mut self.windows[(arrival_s - self.first_second) as u32 as usize];
        window.ended += 1;
        let is_in_time = is_sound && latency_s <= self.objective.latency_s;
        window.in_time += u32::from(is_in_time);
        self.slow_requests += u64::from(!is_in_time);
    }

    /// Judges the seconds whose requests have all ended. Call it between two seconds.
    pub fn judge_ended_windows(&mut self) {
        let ended =
            self.windows.iter().take_while(|window| window.ended == window.arrivals).count();
        for window in self.windows.drain(..ended) {
            let [arrivals, in_time] = [window.arrivals, window.in_time].map(f64::from);
            self.tally.add_window(
                (arrivals > 0.0).then(|| self.objective.is_violated(arrivals, in_time)),
            );
            self.first_second += 1.0;
        }
    }

    /// The requests or seconds, whichever the objective counts, that have missed it so far.
    pub fn misses(&self) -> u64 {
        if self.counts_requests { self.slow_requests } else { self.tally.violations }
    }

    pub fn measures(&self) -> Measures {
        let measures = self.tally.measures();
        let slow_pct = 100.0 * self.slow_requests as f64 / measures.requests.max(1) as f64;
        Measures { slow_pct, ..measures }
            .with_budget_spent(self.objective.budget, self.counts_requests)
    }
}
