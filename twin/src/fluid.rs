//! Mean waiting times by formula, and a queue that follows a changing load by them.
//!
//! Every case starts from the M/M/m wait `C(m, ρ) ÷ m(1 − ρ)`, with Erlang's C. Turns in a queue add the
//! factor `(1 + v) ÷ 2` for the squared variation `v` of the service time; shared cores are insensitive to it.

use std::cell::OnceCell;

use common::spec::Balancer;
use statrs::function::gamma::{checked_gamma_ur, ln_gamma};

/// Replica counts are rounded to this many for each doubling.
const COUNTS_PER_OCTAVE: f64 = 4.0;
const COUNT_ROWS: usize = 57;
const POINTS: usize = 48;
/// Behind a least-outstanding balancer, a request that finds every replica busy waits for one replica
/// and not for the first of all. This share of a residual time is fitted to the engine.
const OWN_QUEUE_SHARE: f64 = 0.45;

/// A kind of replica, behind a kind of balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueKind {
    pub slots: u32,
    pub shares_cores: bool,
    pub balancer: Balancer,
}

/// The mean latency in service times, by replica count and utilisation.
pub struct StretchCurves {
    kind: QueueKind,
    dispersion: f64,
    rows: Vec<OnceCell<[f64; POINTS]>>,
}

/// The pointwise stationary fluid approximation: at each moment the replicas are as busy as they would
/// be in a steady state with that many requests open. So a burst's backlog outlasts the burst.
pub struct FluidQueue<'a> {
    curves: &'a StretchCurves,
    service_s: f64,
    timeout_s: f64,
    open: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueState {
    pub replicas: f64,
    pub utilisation: f64,
    pub latency_s: f64,
}

/// They crowd towards 1, where the curves are steep.
fn utilisation_at(point: usize) -> f64 {
    1.0 - (1.0 - point as f64 / POINTS as f64).powi(2)
}

/// The chance that all of `servers`, which need not be whole, are busy.
fn erlang_c(servers: f64, utilisation: f64) -> f64 {
    let offered = servers * utilisation;
    let Ok(within) = checked_gamma_ur(servers + 1.0, offered) else { return 0.0 };
    let erlang_b = (servers * offered.ln() - offered - ln_gamma(servers + 1.0)).exp() / within;
    erlang_b / (1.0 - utilisation * (1.0 - erlang_b))
}

impl QueueKind {
    /// In service times.
    fn mean_wait(self, dispersion: f64, replicas: f64, utilisation: f64) -> f64 {
        let slots = f64::from(self.slots);
        let pooled =
            |servers: f64| erlang_c(servers, utilisation) / (servers * (1.0 - utilisation));
        let markovian = match self.balancer {
            Balancer::Random => pooled(slots),
            // Hayward's approximation: smoother arrivals act as more, slower servers.
            Balancer::RoundRobin => {
                pooled(slots * (1.0 + dispersion) / (replicas.recip() + dispersion))
            }
            Balancer::LeastOutstanding | Balancer::SharedQueue => {
                let own_queue = OWN_QUEUE_SHARE * (1.0 - replicas.recip()) / slots;
                pooled(replicas * slots) + own_queue * erlang_c(replicas * slots, utilisation)
            }
        };
        // With many slots and a light load, the spread of the service time matters less.
        let weight = utilisation + (1.0 - utilisation) / slots;
        markovian
            * if self.shares_cores { 1.0 } else { f64::midpoint(1.0, dispersion).powf(weight) }
    }
}

impl StretchCurves {
    /// `dispersion` is the service time's squared coefficient of variation.
    pub fn new(kind: QueueKind, dispersion: f64) -> Self {
        Self { kind, dispersion, rows: vec![OnceCell::new(); COUNT_ROWS] }
    }

    fn row(&self, replicas: f64) -> &[f64; POINTS] {
        let index = match self.kind.balancer {
            Balancer::Random => 0,
            _ => ((COUNTS_PER_OCTAVE * replicas.log2()).round() as usize).min(COUNT_ROWS - 1),
        };
        let replicas = (index as f64 / COUNTS_PER_OCTAVE).exp2();
        let wait = |point| self.kind.mean_wait(self.dispersion, replicas, utilisation_at(point));
        self.rows[index].get_or_init(|| std::array::from_fn(|point| 1.0 + wait(point)))
    }

    /// Begins empty.
    pub fn queue(&self, service_s: f64, timeout_s: f64) -> FluidQueue<'_> {
        FluidQueue { curves: self, service_s, timeout_s, open: 0.0 }
    }
}

impl FluidQueue<'_> {
    /// One implicit Euler step: per slot, `open after + ρ × span ÷ service time = open before + arrivals`.
    pub fn advance(&mut self, rps: f64, replicas: f64, span_s: f64) -> QueueState {
        let replicas = replicas.max(1.0);
        let (stretches, slots) =
            (self.curves.row(replicas), replicas * f64::from(self.curves.kind.slots));
        let (work, turns) = ((self.open + rps * span_s) / slots, span_s / self.service_s);
        let work_at = |point: usize| utilisation_at(point) * (stretches[point] + turns);
        let (mut below, mut above) = (0, POINTS - 1);
        let (utilisation, stretch) = if work >= work_at(above) {
            let utilisation = utilisation_at(above);
            (utilisation, work / utilisation - turns)
        } else {
            while above - below > 1 {
                let middle = below.midpoint(above);
                if work_at(middle) <= work { below = middle } else { above = middle }
            }
            let weight = (work - work_at(below)) / (work_at(above) - work_at(below));
            let between = |low: f64, high: f64| low + weight * (high - low);
            (
                between(utilisation_at(below), utilisation_at(above)),
                between(stretches[below], stretches[above]),
            )
        };
        let latency_s = (stretch * self.service_s).min(self.timeout_s.max(2.0 * self.service_s));
        self.open = slots * utilisation * latency_s / self.service_s;
        QueueState { replicas, utilisation, latency_s }
    }
}

#[cfg(test)]
mod tests {
    use common::spec::{Objective, ServiceSpec};

    use super::*;
    use crate::{Shape, Twin};

    #[test]
    fn the_formulas_are_near_the_engine() {
        for balancer in [Balancer::Random, Balancer::RoundRobin, Balancer::LeastOutstanding] {
            for (slots, shares_cores) in [(1, false), (4, false), (1, true)] {
                let mut twin = Twin::new(0.1, slots, 0.0, Shape::lognormal(0.5));
                twin.shares_cores = shares_cores;
                let spec = ServiceSpec::new(Objective::on_requests(1.0, 0.99), 1, 8);
                let run = twin.run_steady(&ServiceSpec { balancer, ..spec }, 8, 0.8, 1e5, 1);
                let simulated = run.total_latency_s / run.requests / 0.1;
                let kind = QueueKind { slots, shares_cores, balancer };
                let ratio = (1.0 + kind.mean_wait(0.5, 8.0, 0.8)) / simulated;
                assert!((0.85..1.15).contains(&ratio), "{kind:?}: {ratio}");
            }
        }
    }

    #[test]
    fn a_backlog_outlasts_its_burst() {
        let kind = QueueKind { slots: 1, shares_cores: true, balancer: Balancer::Random };
        let curves = StretchCurves::new(kind, 1.0);
        let mut queue = curves.queue(0.1, 30.0);
        let latencies_s = [5.0, 5.0, 20.0, 5.0, 5.0, 5.0, 5.0, 5.0]
            .map(|rps| queue.advance(rps, 1.0, 10.0).latency_s);
        assert!(latencies_s[2] > 10.0 && latencies_s[3] > 4.0, "{latencies_s:?}");
        assert!([1, 7].iter().all(|at| (latencies_s[*at] - 0.2).abs() < 0.01), "{latencies_s:?}");
    }
}
