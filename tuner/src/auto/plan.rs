//! From the capacity table and a record of the traffic to a ladder.
//!
//! The risk of `n` replicas at the looked-up rate `K` is the table's share, averaged over the errors seen.
//! At a price `p`, each `K` gets the `n` that minimises `n + p × units(K) × risk(n, K)`. The price is the
//! least at which the risk, averaged over the rates seen, is within what the account allows.

use std::cell::{LazyCell, OnceCell};

use common::{message::Rung, spec::ServiceSpec};
use twin::Twin;

use super::{
    errors,
    histogram::STEP,
    hold::{HoldRecord, LOG_ERRORS, units_at},
    table::{CapacityTable, bracket},
};

/// No rung is expected to burn faster than this. With chance on top, an hour should stay below 6.
const MAX_RUNG_BURN_RATE: f64 = 5.0;
/// Risks are worked out for utilisations from `e^(FIRST_BIN × STEP)`, which is 2%, to 1.35: the rate that is
/// looked up lies above the load.
const FIRST_BIN: i32 = -200;
const BINS: usize = 216;
/// They find a rung's rate to within an eighth of a bin.
const BISECTIONS: usize = (8 * (BINS - 1)).next_power_of_two().ilog2() as usize;
const LOG_PRICES: std::ops::Range<f64> = -6.0..20.0;
/// The lowest of the prices that are left, which are tried first.
const NEAR_PRICES_SHARE: f64 = 1.0 / 16.0;
/// Rungs are one replica apart, or this share of the count if that is more.
const RUNG_SHARE: f64 = 0.025;
/// A ladder reaches this many times the greatest rate seen.
const REACH: f64 = 2.0;
/// A count is weighed against those that are so many rungs above it. The next alone would not do: where
/// the table is rough, it may look no safer although those further up are.
const RUNGS_AHEAD: [u32; 3] = [1, 4, 16];

pub(super) struct Planner<'a> {
    spec: &'a ServiceSpec,
    record: &'a HoldRecord,
    /// The rate that keeps one replica fully busy.
    replica_rps: f64,
    /// The risk of a count that is certainly overloaded.
    overload_risk: f64,
    rows: Vec<TableRow>,
    bands: Vec<Band>,
    /// The rates seen, ascending: each with its seconds and its units.
    rates: Vec<(f64, f64, f64)>,
}

struct TableRow {
    index: usize,
    replicas: f64,
    /// By bin of utilisation, from the lowest that an error can bring.
    shares: Vec<f64>,
}

/// The rates round `log_rps`.
struct Band {
    log_rps: f64,
    errors: errors::Shares,
    /// By row, and by bin of utilisation. Few rows are of use in any one band.
    log_risks: Vec<OnceCell<Vec<f64>>>,
}

impl Band {
    fn log_risks(&self, row: &TableRow) -> &[f64] {
        self.log_risks[row.index].get_or_init(|| {
            let mut risks = vec![1e-30; BINS];
            for (offset, error) in self.errors.iter().enumerate().filter(|pair| *pair.1 > 1e-9) {
                risks
                    .iter_mut()
                    .zip(&row.shares[offset..])
                    .for_each(|(risk, share)| *risk += error * share);
            }
            risks.into_iter().map(f64::ln).collect()
        })
    }
}

/// One count at one rate.
#[derive(Clone, Copy)]
struct Probe {
    log_rps: f64,
    units: f64,
    risk: f64,
    /// For each replica added, by the greater count that saves the most.
    risk_saved: f64,
}

impl Probe {
    const NONE: Self = Self { log_rps: f64::NAN, units: 0.0, risk: 0.0, risk_saved: 0.0 };
}

pub(super) struct Plan {
    pub(super) log_price: f64,
    pub(super) rungs: Vec<Rung>,
    pub(super) bad_share: f64,
    pub(super) mean_replicas: f64,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        spec: &'a ServiceSpec,
        table: &CapacityTable,
        record: &'a HoldRecord,
        twin: &Twin,
        correction: f64,
        aversion: f64,
    ) -> Self {
        let overload_risk = correction.max(aversion);
        // The correction is of queueing, and is no discount on an overload.
        let risk = |share: f64| share * (correction + (overload_risk - correction) * share);
        let bands = errors::by_band(record, twin.startup_s).into_iter().map(|(log_rps, errors)| {
            Band { log_rps, errors, log_risks: vec![OnceCell::new(); table.rows().len()] }
        });

        let lowest_log = f64::from(FIRST_BIN) * STEP + LOG_ERRORS.start();
        let utilisations: Vec<f64> =
            (0..BINS + errors::BINS).map(|bin| (lowest_log + bin as f64 * STEP).exp()).collect();
        let rows = table.rows().iter().enumerate().map(|(index, row)| TableRow {
            index,
            replicas: f64::from(row.replicas),
            shares: utilisations
                .iter()
                .map(|utilisation| risk(row.log_share(*utilisation).exp()))
                .collect(),
        });
        let rates = record.rates.bins().map(|(bin, seconds)| {
            let rps = (f64::from(bin) * STEP).exp();
            (rps, seconds, seconds * units_at(spec, rps))
        });
        Self {
            spec,
            record,
            replica_rps: twin.replica_rps(),
            overload_risk,
            rows: rows.collect(),
            bands: bands.collect(),
            rates: rates.collect(),
        }
    }

    /// The corrected risk of `replicas`, by the logarithm of the rate.
    fn risk_of(&self, replicas: u32) -> impl Fn(f64) -> f64 {
        let (fewer, more, more_weight) =
            bracket(&self.rows, |row| row.replicas, f64::from(replicas));
        let log_capacity = (f64::from(replicas) * self.replica_rps).ln();
        let between = |low: f64, high: f64, weight: f64| low + weight * (high - low);
        move |log_rps| {
            let position = ((log_rps - log_capacity) / STEP - f64::from(FIRST_BIN))
                .clamp(0.0, (BINS - 1) as f64);
            let bin = (position as usize).min(BINS - 2);
            let in_band = |band: &Band| {
                let [low, high] = [fewer, more].map(|row| {
                    let logs = band.log_risks(row);
                    between(logs[bin], logs[bin + 1], position - bin as f64)
                });
                between(low, high, more_weight)
            };
            let (lower, upper, upper_weight) = bracket(&self.bands, |band| band.log_rps, log_rps);
            between(in_band(lower), in_band(upper), upper_weight).exp()
        }
    }

    /// From the least count until `top_rps` is carried. `probed` has each rung's last bisection, most of which
    /// is the same at another price.
    fn rungs(&self, log_price: f64, top_rps: f64, probed: &mut Vec<Probe>) -> Vec<Rung> {
        let (price, mut rungs) = (log_price.exp(), Vec::<Rung>::new());
        let most_risk =
            (MAX_RUNG_BURN_RATE * self.spec.objective.budget).min(0.5 * self.overload_risk);
        let mut replicas = self.spec.min_replicas.max(1);
        while rungs.last().is_none_or(|top| top.up_to_rps < top_rps)
            && replicas <= common::spec::MAX_REPLICAS
        {
            let step = ((RUNG_SHARE * f64::from(replicas)) as u32).max(1);
            let here = self.risk_of(replicas);
            let above = RUNGS_AHEAD.map(|rungs| rungs * step).map(|added| {
                (f64::from(added), LazyCell::new(move || self.risk_of(replicas + added)))
            });
            let probe = |log_rps: f64| {
                let risk = here(log_rps);
                let mut risk_saved: f64 = 0.0;
                for (added, risk_there) in &above {
                    if risk <= most_risk && risk > risk_saved * added {
                        risk_saved = risk_saved.max((risk - risk_there(log_rps)) / added);
                    }
                }
                Probe { log_rps, units: units_at(self.spec, log_rps.exp()), risk, risk_saved }
            };
            let log_capacity = (f64::from(replicas) * self.replica_rps).ln();
            let (mut low, mut high) = (
                log_capacity + f64::from(FIRST_BIN) * STEP,
                log_capacity + f64::from(FIRST_BIN + BINS as i32 - 1) * STEP,
            );
            probed.resize(probed.len().max((rungs.len() + 1) * BISECTIONS), Probe::NONE);
            for last in &mut probed[rungs.len() * BISECTIONS..][..BISECTIONS] {
                let middle = f64::midpoint(low, high);
                if last.log_rps != middle {
                    *last = probe(middle);
                }
                let is_too_few =
                    last.risk > most_risk || price * last.units * last.risk_saved > 1.0;
                if is_too_few { high = middle } else { low = middle }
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
    fn judge(&self, log_price: f64, rungs: Vec<Rung>) -> Plan {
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
        let mut probed = Vec::new();
        let mut overspends = |log_price: f64| {
            let rungs = self.rungs(log_price, self.top_rps(), &mut probed);
            self.judge(log_price, rungs).bad_share > allowed_share
        };
        // The price is seldom far from the last, and a high one takes many rungs to try.
        let near = low + NEAR_PRICES_SHARE * (high - low);
        if least_log_price.is_some() && !overspends(near) {
            high = near;
        }
        while high - low > 0.04 {
            let middle = f64::midpoint(low, high);
            if overspends(middle) { low = middle } else { high = middle }
        }
        self.judge(high, self.rungs(high, REACH * self.top_rps(), &mut probed))
    }

    /// The mean replicas for each request a second, which compares plans of different pasts.
    pub(super) fn replicas_per_rps(&self, plan: &Plan) -> f64 {
        plan.mean_replicas * self.record.rates.total() / self.record.requests.max(1e-9)
    }

    /// Replicas started in an hour, if they rise with the rate.
    pub(super) fn starts_per_hour(&self, plan: &Plan) -> f64 {
        let held_requests: f64 = self.rates.iter().map(|rate| rate.0 * rate.1).sum();
        3_600.0 * plan.mean_replicas * self.record.risen_rps / held_requests.max(1e-9)
    }
}
