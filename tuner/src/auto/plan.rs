//! From the capacity table and a record of the traffic to a ladder.
//!
//! The risk of `n` replicas at the looked-up rate `K` is the table's share, averaged over the errors seen.
//! At a price `p`, each `K` gets the `n` that minimises `n + p × units(K) × risk(n, K)`. The price is the
//! least at which the risk, averaged over the rates seen, is within what the account allows.

use common::{message::Rung, spec::ServiceSpec};

use super::{
    histogram::STEP,
    hold::{LOG_ERRORS, Record, units_at},
    table::{CapacityTable, bracket},
};

// Fitted on the two benchmark suites, and on drawn settings of seeds 1 and 2.
/// Errors are taken to have had this many more seconds, spread about 0 with this mean logarithm.
const PRIOR_S: f64 = 60.0;
const PRIOR_LOG_ERROR: f64 = 0.12;

/// No rung is expected to burn faster than this. With chance on top, an hour should stay below 6.
const MAX_RUNG_BURN_RATE: f64 = 4.0;
/// Risks are worked out for utilisations from `e^(FIRST_BIN × STEP)`, which is 2%, to a little over 1.
const FIRST_BIN: i32 = -200;
const BINS: usize = 206;
const LOG_PRICES: std::ops::Range<f64> = -6.0..20.0;
/// Rungs are one replica apart, or this share of the count if that is more.
const RUNG_SHARE: f64 = 0.025;
/// A ladder reaches this many times the greatest rate seen.
const REACH: f64 = 2.0;

pub(super) struct Planner<'a> {
    spec: &'a ServiceSpec,
    record: &'a Record,
    /// The rate that keeps one replica fully busy.
    replica_rps: f64,
    /// What the table's shares are multiplied by.
    correction: f64,
    /// For each row of the table, its count and the logarithm of its risk by bin of utilisation.
    rows: Vec<(f64, Vec<f64>)>,
    /// The rates seen, ascending: each with its seconds and its units.
    rates: Vec<(f64, f64, f64)>,
}

pub(super) struct Plan {
    pub(super) log_price: f64,
    pub(super) rungs: Vec<Rung>,
    pub(super) bad_share: f64,
    pub(super) mean_replicas: f64,
}

/// The shares of the errors, by bin from the lowest, with the prior mixed in.
fn error_shares(record: &Record) -> Vec<f64> {
    let [first, last] =
        [LOG_ERRORS.start(), LOG_ERRORS.end()].map(|log| (log / STEP).round() as i32);
    let scale = PRIOR_LOG_ERROR;
    let seen_share = 1.0 - PRIOR_S / (PRIOR_S + record.rates.total());
    let prior = |bin: i32| {
        (1.0 - seen_share) * STEP / (2.0 * scale) * (-(f64::from(bin) * STEP).abs() / scale).exp()
    };
    let mut shares: Vec<f64> = (first..=last).map(prior).collect();
    let total = record.errors.total();
    for (bin, weight) in record.errors.bins() {
        shares[(bin.clamp(first, last) - first) as usize] += seen_share * weight / total;
    }
    shares
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        spec: &'a ServiceSpec,
        table: &CapacityTable,
        record: &'a Record,
        replica_rps: f64,
        correction: f64,
    ) -> Self {
        let errors = error_shares(record);
        let lowest_log = f64::from(FIRST_BIN) * STEP + LOG_ERRORS.start();
        let utilisations: Vec<f64> =
            (0..BINS + errors.len()).map(|bin| (lowest_log + bin as f64 * STEP).exp()).collect();
        let rows = table.rows().iter().map(|row| {
            let shares: Vec<f64> =
                utilisations.iter().map(|utilisation| row.log_share(*utilisation).exp()).collect();
            let mut risks = vec![1e-30; BINS];
            for (offset, error) in errors.iter().enumerate() {
                risks
                    .iter_mut()
                    .zip(&shares[offset..])
                    .for_each(|(risk, share)| *risk += error * share);
            }
            (f64::from(row.replicas), risks.into_iter().map(f64::ln).collect())
        });
        let rates = record.rates.bins().map(|(bin, seconds)| {
            let rps = (f64::from(bin) * STEP).exp();
            (rps, seconds, seconds * units_at(spec, rps))
        });
        Self { spec, record, replica_rps, correction, rows: rows.collect(), rates: rates.collect() }
    }

    /// The corrected risk of `replicas`, by the logarithm of the rate.
    fn risk_of(&self, replicas: u32) -> impl Fn(f64) -> f64 {
        let (low, high, weight) = bracket(&self.rows, |row| row.0, f64::from(replicas));
        let log_capacity = (f64::from(replicas) * self.replica_rps).ln();
        move |log_rps| {
            let position = ((log_rps - log_capacity) / STEP - f64::from(FIRST_BIN))
                .clamp(0.0, (BINS - 1) as f64);
            let bin = (position as usize).min(BINS - 2);
            let at = |bin: usize| low.1[bin] + weight * (high.1[bin] - low.1[bin]);
            self.correction * (at(bin) + (position - bin as f64) * (at(bin + 1) - at(bin))).exp()
        }
    }

    /// From the least count until `top_rps` is carried.
    fn rungs(&self, log_price: f64, top_rps: f64) -> Vec<Rung> {
        let (price, mut rungs) = (log_price.exp(), Vec::<Rung>::new());
        let most_risk =
            (MAX_RUNG_BURN_RATE * self.spec.objective.budget).min(0.5 * self.correction);
        let mut replicas = self.spec.min_replicas.max(1);
        while rungs.last().is_none_or(|top| top.up_to_rps < top_rps)
            && replicas <= common::spec::MAX_REPLICAS
        {
            let step = ((RUNG_SHARE * f64::from(replicas)) as u32).max(1);
            let (here, above) = (self.risk_of(replicas), self.risk_of(replicas + step));
            let is_too_few = |log_rps: f64| {
                let risk = here(log_rps);
                risk > most_risk
                    || price * units_at(self.spec, log_rps.exp()) * (risk - above(log_rps))
                        > f64::from(step)
            };
            let log_capacity = (f64::from(replicas) * self.replica_rps).ln();
            let (mut low, mut high) = (log_capacity + f64::from(FIRST_BIN) * STEP, log_capacity);
            while high - low > STEP / 8.0 {
                let middle = f64::midpoint(low, high);
                if is_too_few(middle) { high = middle } else { low = middle }
            }
            let least_rps = rungs.last().map_or(0.0, |below| 1.002 * below.up_to_rps);
            rungs.push(Rung { replicas, up_to_rps: low.exp().max(least_rps) });
            replicas += step;
        }
        rungs
    }

    fn top_rps(&self) -> f64 {
        self.rates.last().map_or(0.0, |rate| rate.0)
    }

    /// What `rungs` would have given over the rates seen.
    pub(super) fn judge(&self, log_price: f64, rungs: Vec<Rung>) -> Plan {
        let (mut seconds, mut replica_s, mut units, mut bad) = (1e-9, 0.0, 1e-9, 0.0);
        for &(rps, its_seconds, its_units) in &self.rates {
            let replicas = Rung::carrying(&rungs, rps).replicas;
            (seconds, replica_s) =
                (seconds + its_seconds, replica_s + its_seconds * f64::from(replicas));
            (units, bad) = (units + its_units, bad + its_units * self.risk_of(replicas)(rps.ln()));
        }
        Plan { log_price, rungs, bad_share: bad / units, mean_replicas: replica_s / seconds }
    }

    /// The cheapest plan within `allowed_share`, at no price below `least_log_price`.
    pub(super) fn solve(&self, allowed_share: f64, least_log_price: Option<f64>) -> Plan {
        let (mut low, mut high) = (
            least_log_price.unwrap_or(LOG_PRICES.start).clamp(LOG_PRICES.start, LOG_PRICES.end),
            LOG_PRICES.end,
        );
        while high - low > 0.04 {
            let middle = f64::midpoint(low, high);
            let plan = self.judge(middle, self.rungs(middle, self.top_rps()));
            if plan.bad_share > allowed_share { low = middle } else { high = middle }
        }
        self.judge(high, self.rungs(high, REACH * self.top_rps()))
    }

    /// Replicas started in an hour, if they rise with the rate.
    pub(super) fn starts_per_hour(&self, plan: &Plan) -> f64 {
        let held_requests: f64 = self.rates.iter().map(|rate| rate.0 * rate.1).sum();
        3_600.0 * plan.mean_replicas * self.record.risen_rps / held_requests.max(1e-9)
    }
}
