//! What a stock HPA on CPU would have done.

use control::{TrailingMax, hpa_advice};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::{
    ReplayOutcome, TICK_S,
    cpu::CpuLine,
    fitted::FittedTwin,
    replay::{ReplayTick, replay},
};
use crate::history::ServiceHistory;

const DOWN_WINDOW_S: f64 = 300.0;
/// Within its tolerance an HPA stays at the count that chance gave it, so one run can mislead.
const LEAST_RUNS: usize = 4;

pub(crate) struct HpaReplay<'a> {
    pub(crate) history: &'a ServiceHistory,
    pub(crate) cpu: CpuLine,
    pub(crate) request_cores: f64,
    pub(crate) seed: u64,
}

impl HpaReplay<'_> {
    /// Each twin equally often, and each run with its own luck.
    pub(crate) fn runs(&self, twins: &[FittedTwin], target_pct: f64) -> Vec<ReplayOutcome> {
        let turns = twins.iter().cycle().take(LEAST_RUNS.next_multiple_of(twins.len()));
        turns
            .zip(0..)
            .map(|(it, turn)| self.run(it, target_pct, self.seed.wrapping_add(turn)))
            .collect()
    }

    fn run(&self, fitted: &FittedTwin, target_pct: f64, seed: u64) -> ReplayOutcome {
        let (history, twin) = (self.history, &fitted.twin);
        let (min, max) = history.replica_range();
        let first = &history.intervals[0];
        let first_cores = self.cpu.request_core_s * history.rps(first);
        let room_cores = (target_pct / 100.0 * self.request_cores - self.cpu.idle_cores).max(1e-9);
        let initial = ((first_cores / room_cores).ceil() as u32).clamp(min, max);

        // The work of one tick varies by chance, and the window holds its highest advice. Of that
        // variance, a step's own count of requests already has its part.
        let variance_per_request = 1.0 + fitted.dispersion - TICK_S / history.step_s;
        let (mut rng, mut window) = (twin::seeded(seed, 3), TrailingMax::default());
        let decide = |tick: &ReplayTick| {
            let busy = tick.state.utilisation;
            let spread = (variance_per_request / (tick.rps * TICK_S).max(10.0)).sqrt();
            // A replica with a queue works on, whatever arrives.
            let spread = spread * (1.0 - busy.powi(8));
            let chance = 1.0 + spread * rng.sample::<f64, _>(StandardNormal);
            let cores = self.cpu.cores_at((busy * chance).clamp(0.0, 1.0) * twin.replica_rps());
            let cpu_pct = 100.0 * cores / self.request_cores;
            let advised = hpa_advice(tick.ready, tick.starting, cpu_pct, target_pct);
            let highest = window.push(tick.now_s, f64::from(advised), DOWN_WINDOW_S) as u32;
            highest.min((2 * (tick.ready + tick.starting)).max(4)).clamp(min, max)
        };
        replay(history, fitted, initial, decide)
    }
}
