//! Requests on their way through several services, measured as their clients see them.

use std::collections::BTreeMap;

use common::spec::ServiceSpec;

use crate::{Measures, Tally};

#[derive(Clone, Copy, Debug)]
pub(super) struct Journey {
    pub(super) source: usize,
    pub(super) hop: usize,
    pub(super) began_s: f64,
    /// The first service's time for this request, if the traffic has it.
    pub(super) own_work_s: Option<f64>,
}

#[derive(Default)]
struct Window {
    arrivals: f64,
    ended: f64,
    fast: f64,
}

/// All clients of one service.
#[derive(Default)]
pub(super) struct Clients {
    tally: Tally,
    /// By the second of arrival.
    windows: BTreeMap<u64, Window>,
}

impl Clients {
    pub(super) fn begin(&mut self, now_s: f64) {
        self.windows.entry(now_s as u64).or_default().arrivals += 1.0;
    }

    pub(super) fn end(&mut self, spec: &ServiceSpec, began_s: f64, latency_s: f64, ok: bool) {
        let ok = ok && latency_s <= spec.timeout_s + spec.network_s;
        self.tally.add_request(latency_s.min(spec.timeout_s + spec.network_s), ok);
        let window = self.windows.entry(began_s as u64).or_default();
        window.ended += 1.0;
        window.fast += f64::from(ok && latency_s <= spec.objective.latency_s);
    }

    /// Call between two seconds.
    pub(super) fn judge_ended_windows(&mut self, spec: &ServiceSpec) {
        for (_, window) in self.windows.extract_if(.., |_, window| window.ended == window.arrivals)
        {
            self.tally.add_window(Some(spec.objective.is_violated(window.arrivals, window.fast)));
        }
    }

    pub(super) fn measures(&self) -> Measures {
        self.tally.measures()
    }
}
