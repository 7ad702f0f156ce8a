//! The capacity table: the share of requests or seconds that queueing makes bad, by count and utilisation.
//!
//! Each cell is the twin at a steady load, behind the service's own balancer. A row is first simulated
//! roughly, and those round the present count are then refined a little in each round. Logarithms are
//! interpolated, and continued in a line where misses become too rare to count.

use common::spec::ServiceSpec;
use twin::{Steady, Twin};

/// Beyond the last row, utilisation is taken to be as safe as there, which errs on the safe side.
const COUNTS: [u32; 16] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512];
const MAX_SIMULATED_SLOTS: u32 = 2_048;
const MAX_EXACT_COUNT: u32 = 48;
const UTILISATIONS: [f64; 17] = [
    0.98, 0.96, 0.935, 0.905, 0.87, 0.825, 0.77, 0.71, 0.64, 0.57, 0.49, 0.41, 0.33, 0.25, 0.18,
    0.11, 0.05,
];
/// At this utilisation everything is bad, however lax the objective.
const HOPELESS_UTILISATION: f64 = 1.08;
/// The requests of a cell's first run. Each further one has twice as many.
const FIRST_RUN_REQUESTS: f64 = 4_000.0;
const MAX_RUNS: u32 = 5;
const REQUESTS_PER_ROUND: f64 = 20_000.0;
/// Fewer misses than this are no measurement, and end a row.
const LEAST_BAD: f64 = 3.0;
/// A cell needs no further run once its misses are worth this many requests, which come in long spells.
const ENOUGH_BAD_REQUESTS: f64 = 1_500.0;
/// Past the last measured cell, the logarithm falls at least this much for each unit of utilisation.
const LEAST_SLOPE: f64 = 4.0;
/// The table is redone when the twin has drifted this far, as a logarithm.
const MAX_MEAN_DRIFT: f64 = 0.08;
const MAX_TAIL_DRIFT: f64 = 0.15;
const MAX_FIRST_BYTE_DRIFT: f64 = 0.3;
const MAX_CLUMP_DRIFT: f64 = 0.3;
/// Up to this drift of the mean, old rows are near enough to be used until they have been redone.
const MAX_STALE_MEAN_DRIFT: f64 = 2.0 * MAX_MEAN_DRIFT;

pub(super) struct CapacityTable {
    twin: Twin,
    seed: u64,
    rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) replicas: u32,
    /// From the highest utilisation down to the first with too few misses.
    cells: Vec<Cell>,
    /// By `UTILISATIONS`.
    log_shares: [f64; UTILISATIONS.len()],
    /// It is of an earlier twin.
    is_stale: bool,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    sums: Steady,
    runs: u32,
}

impl Cell {
    fn share(&self) -> f64 {
        (self.sums.judged.bad + 0.3) / (self.sums.judged.units + 0.3)
    }

    fn is_measured(&self) -> bool {
        self.sums.judged.bad >= LEAST_BAD
    }

    fn is_done(&self) -> bool {
        self.runs >= MAX_RUNS
            || (self.runs > 1
                && self.share() * self.sums.requests >= ENOUGH_BAD_REQUESTS
                && self.sums.judged.bad >= 30.0)
    }
}

/// The two entries round `position`, and the weight of the second. `positions` ascend, and are not empty.
pub(super) fn bracket<T>(
    entries: &[T],
    position_of: impl Fn(&T) -> f64,
    position: f64,
) -> (&T, &T, f64) {
    let upper =
        entries.partition_point(|entry| position_of(entry) < position).min(entries.len() - 1);
    let (low, high) = (&entries[upper.saturating_sub(1)], &entries[upper]);
    let width = (position_of(high) - position_of(low)).max(1e-9);
    (low, high, ((position - position_of(low)) / width).clamp(0.0, 1.0))
}

impl Row {
    fn rough(replicas: u32, twin: &Twin, spec: &ServiceSpec, seed: u64) -> Self {
        let mut row =
            Self { replicas, cells: Vec::new(), log_shares: Default::default(), is_stale: false };
        row.complete(twin, spec, seed);
        row
    }

    /// Returns the requests that it took.
    fn run_cell(&mut self, index: usize, twin: &Twin, spec: &ServiceSpec, seed: u64) -> f64 {
        let cell = &mut self.cells[index];
        let requests = FIRST_RUN_REQUESTS * f64::from(1 << cell.runs);
        // Every cell meets the same draws, so that their differences are less noisy than they are.
        let seed = seed.wrapping_add(u64::from(cell.runs));
        let run = twin.run_steady(spec, self.replicas, UTILISATIONS[index], requests, seed);
        cell.sums.judged += run.judged;
        cell.sums.requests += run.requests;
        cell.sums.total_latency_s += run.total_latency_s;
        cell.runs += 1;
        requests
    }

    /// Adds cells down to the first without enough misses, and works out the logarithms.
    fn complete(&mut self, twin: &Twin, spec: &ServiceSpec, seed: u64) {
        while self.cells.len() < UTILISATIONS.len()
            && self.cells.last().is_none_or(Cell::is_measured)
        {
            self.cells.push(Cell::default());
            self.run_cell(self.cells.len() - 1, twin, spec, seed);
        }
        let (logs, mut above) = (&mut self.log_shares, (HOPELESS_UTILISATION, 0.0));
        let mut slope = LEAST_SLOPE;
        for (index, utilisation) in UTILISATIONS.into_iter().enumerate() {
            let continued = above.1 - slope * (above.0 - utilisation);
            logs[index] = match self.cells.get(index) {
                Some(cell) if cell.is_measured() => cell.share().ln().min(above.1),
                Some(cell) => cell.share().ln().min(continued),
                None => continued,
            };
            let earlier = index
                .checked_sub(2)
                .map_or((HOPELESS_UTILISATION, 0.0), |at| (UTILISATIONS[at], logs[at]));
            slope = ((earlier.1 - logs[index]) / (earlier.0 - utilisation)).max(LEAST_SLOPE);
            above = (utilisation, logs[index]);
        }
    }

    pub(super) fn log_share(&self, utilisation: f64) -> f64 {
        let lower =
            UTILISATIONS.partition_point(|each| *each > utilisation).min(UTILISATIONS.len() - 1);
        let above = lower
            .checked_sub(1)
            .map_or((HOPELESS_UTILISATION, 0.0), |at| (UTILISATIONS[at], self.log_shares[at]));
        let weight = (above.0 - utilisation) / (above.0 - UTILISATIONS[lower]);
        above.1 + weight.max(0.0) * (self.log_shares[lower] - above.1)
    }

    /// In service times. Below the last cell, what waiting there is falls with the square of the utilisation.
    fn mean_stretch(&self, twin: &Twin, utilisation: f64) -> f64 {
        let index =
            UTILISATIONS.partition_point(|each| *each > utilisation).min(self.cells.len() - 1);
        let sums = self.cells[index].sums;
        let alone = twin.answer_s(twin.work_s()) / twin.service_s;
        let wait =
            (sums.total_latency_s / sums.requests.max(1.0) / twin.service_s - alone).max(0.0);
        let load = |utilisation: f64| {
            utilisation.min(UTILISATIONS[0]) / (1.0 - utilisation.min(UTILISATIONS[0]))
        };
        alone + wait * load(utilisation) / load(UTILISATIONS[index])
    }
}

impl CapacityTable {
    pub(super) fn new(twin: &Twin, seed: u64) -> Self {
        Self { twin: twin.clone(), seed, rows: Vec::new() }
    }

    /// Whether it is of a twin that is as good as `twin`.
    pub(super) fn fits(&self, twin: &Twin) -> bool {
        let is_near = |most: f64, figure: fn(&Twin) -> f64| {
            (figure(twin) / figure(&self.twin)).ln().abs() <= most
        };
        self.has_replica_of(twin, MAX_MEAN_DRIFT)
            && is_near(MAX_TAIL_DRIFT, |twin| twin.quantile_s(0.99))
            && is_near(MAX_FIRST_BYTE_DRIFT, |twin| twin.answer_s(twin.service_s))
            && is_near(MAX_CLUMP_DRIFT, |twin| twin.clumping.mean_requests())
            && is_near(MAX_CLUMP_DRIFT, |twin| twin.clumping.share + 0.02)
            && self.twin.clumping.is_rest_even == twin.clumping.is_rest_even
    }

    fn has_replica_of(&self, twin: &Twin, most_drift: f64) -> bool {
        (self.twin.slots, self.twin.shares_cores) == (twin.slots, twin.shares_cores)
            && (twin.replica_rps() / self.twin.replica_rps()).ln().abs() <= most_drift
    }

    /// Becomes the table of another twin. Its rows are stale if the replica is much the same, and else gone.
    pub(super) fn refit(&mut self, twin: &Twin) {
        if !self.has_replica_of(twin, MAX_STALE_MEAN_DRIFT) {
            self.rows.clear();
        }
        self.rows.iter_mut().for_each(|row| row.is_stale = true);
        self.twin = twin.clone();
    }

    /// One round's work: missing rows, or else precision round `replicas`.
    pub(super) fn improve(&mut self, spec: &ServiceSpec, replicas: u32) {
        self.rows.retain(|row| !row.is_stale);
        if !self.extend(spec, replicas) {
            self.refine(spec, replicas);
        }
    }

    /// The least that a round can do: missing rows, or else the stale one that is nearest to `replicas`.
    pub(super) fn keep_up(&mut self, spec: &ServiceSpec, replicas: u32) {
        if self.extend(spec, replicas) {
            return;
        }
        let stale = self.rows.iter_mut().filter(|row| row.is_stale);
        if let Some(row) = stale.min_by_key(|row| row.replicas.abs_diff(replicas)) {
            *row = Row::rough(row.replicas, &self.twin, spec, self.seed);
        }
    }

    /// Ascending, and not empty after a round's work.
    pub(super) fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Adds rough rows up to twice `replicas`. False if there was none to add.
    fn extend(&mut self, spec: &ServiceSpec, replicas: u32) -> bool {
        let Self { twin, seed, rows } = self;
        let (had, wanted) = (rows.len(), replicas.max(2).saturating_mul(2));
        let mut add = |count: u32| {
            let Err(at) = rows.binary_search_by_key(&count, |row| row.replicas) else { return };
            if at == 0 || count.saturating_mul(twin.slots) <= MAX_SIMULATED_SLOTS {
                rows.insert(at, Row::rough(count, twin, spec, *seed));
            }
        };
        let needed = COUNTS.partition_point(|count| *count < wanted) + 1;
        COUNTS.into_iter().take(needed).for_each(&mut add);
        if !twin.clumping.samples.is_empty() && replicas <= MAX_EXACT_COUNT {
            // A clump is absorbed or it is not, so there is no interpolating round the count in use.
            (replicas.max(2) - 1..=replicas + 1).for_each(add);
        }
        rows.len() > had
    }

    fn refine(&mut self, spec: &ServiceSpec, replicas: u32) {
        let Self { twin, seed, rows } = self;
        let upper = rows.partition_point(|row| row.replicas <= replicas).min(rows.len() - 1);
        let mut requests = 0.0;
        while requests < REQUESTS_PER_ROUND {
            let near = upper.saturating_sub(1)..=upper;
            let cells = near.flat_map(|row| {
                rows[row].cells.iter().enumerate().map(move |(index, cell)| (row, index, *cell))
            });
            let Some((row, index, _)) =
                cells.filter(|each| !each.2.is_done()).min_by_key(|each| each.2.runs)
            else {
                break;
            };
            requests += rows[row].run_cell(index, twin, spec, *seed);
            rows[row].complete(twin, spec, *seed);
        }
    }

    fn interpolate(&self, replicas: u32, figure: impl Fn(&Row) -> f64) -> f64 {
        let (low, high, weight) =
            bracket(&self.rows, |row| f64::from(row.replicas), f64::from(replicas));
        figure(low) + weight * (figure(high) - figure(low))
    }

    pub(super) fn bad_share(&self, replicas: u32, utilisation: f64) -> f64 {
        self.interpolate(replicas, |row| row.log_share(utilisation)).exp()
    }

    /// The mean latency, in service times.
    pub(super) fn mean_stretch(&self, replicas: u32, utilisation: f64) -> f64 {
        self.interpolate(replicas, |row| row.mean_stretch(&self.twin, utilisation))
    }
}

#[cfg(test)]
mod tests {
    use common::spec::{Balancer, Objective};
    use twin::Shape;

    use super::*;

    fn spec(balancer: Balancer) -> ServiceSpec {
        ServiceSpec {
            balancer,
            request_window_s: Some(3_600.0),
            ..ServiceSpec::new(Objective::on_requests(0.5, 0.99), 1, 100)
        }
    }

    fn table(balancer: Balancer) -> CapacityTable {
        let mut table = CapacityTable::new(&Twin::new(0.1, 1, 5.0, Shape::lognormal(0.09)), 1);
        (0..100).for_each(|_| table.improve(&spec(balancer), 16));
        table
    }

    #[test]
    fn late_rounds_redo_a_drifted_table_row_by_row_and_that_of_another_replica_at_once() {
        let spec = spec(Balancer::LeastOutstanding);
        let kept_up = |twins: &[&Twin], rounds: usize| {
            let mut table = CapacityTable::new(twins[0], 1);
            table.keep_up(&spec, 4);
            twins[1..].iter().for_each(|twin| table.refit(twin));
            (0..rounds).for_each(|_| table.keep_up(&spec, 4));
            [4, 8].map(|replicas| table.bad_share(replicas, 0.9))
        };
        let [before, wider, slower] =
            [(0.1, 0.09), (0.1, 0.5), (0.2, 0.09)].map(|(service_s, dispersion)| {
                Twin::new(service_s, 1, 5.0, Shape::lognormal(dispersion))
            });
        let (old, new) = (kept_up(&[&before], 0), kept_up(&[&wider], 0));
        assert!(old[0] < new[0] && old[1] < new[1]);
        assert_eq!(kept_up(&[&before, &wider], 1), [new[0], old[1]]);
        assert_eq!(kept_up(&[&before, &wider], 6), new);
        assert_eq!(kept_up(&[&before, &slower], 1), kept_up(&[&slower], 0));
    }

    #[test]
    fn more_replicas_are_safer_at_one_utilisation_only_if_the_balancer_pools_them() {
        let [random, pooled] = [Balancer::Random, Balancer::LeastOutstanding].map(table);
        let gain = |table: &CapacityTable| table.bad_share(2, 0.75) / table.bad_share(20, 0.75);
        assert!((0.5..2.0).contains(&gain(&random)) && gain(&pooled) > 30.0);
        // Pollaczek and Khinchine's mean, for a variation of 0.3.
        let expected = 1.0 + 0.6 / 0.4 * 1.09 / 2.0;
        assert!((random.mean_stretch(16, 0.6) / expected - 1.0).abs() < 0.05);
    }
}
