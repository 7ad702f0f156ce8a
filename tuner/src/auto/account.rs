//! How much of the budget is left, and so how fast it may be spent from now on.
//!
//! `allowed = aim × budget × exp((balance − reserve) ÷ what the horizon allows)`, within bounds.
//! Amounts are in the objective's units: requests or seconds.

use common::{message::Judged, spec::ServiceSpec};
use serde::{Deserialize, Serialize};

// Fitted on the two benchmark suites.
/// The share of the budget that is planned for. Savings are capped at the rest, so that any window keeps it.
const AIM: f64 = 0.975;
/// The reserve is so many spells of misses, and so many standard deviations of their sum. It is at most
/// this share of the budget so far, and at least this many seconds of budget.
const RESERVE_SPELLS: f64 = 1.5;
const RESERVE_DEVIATIONS: f64 = 0.6;
const MAX_RESERVE_SHARE: f64 = 0.7;
const LEAST_RESERVE_S: f64 = 150.0;
/// Savings are spent, and debts repaid, over this time plus this share of the account's age.
const LEAST_HORIZON_S: f64 = 1_500.0;
const HORIZON_SHARE: f64 = 0.1;
/// So that no one spell swings the pace, the horizon also affords so many, in at most this share of the age.
const HORIZON_SPELLS: f64 = 2.0;
const MAX_SPELLS_HORIZON_SHARE: f64 = 0.25;
/// Past this age, debts are repaid up to twice as fast as savings are spent.
const HASTE_AGE_S: f64 = 10_000.0;
/// The slowest and the fastest spending, as multiples of the budget.
const LEAST_PACE: f64 = 0.2;
const MOST_PACE: f64 = 2.5;

/// An objective on seconds states no window.
const SECONDS_WINDOW_S: f64 = 86_400.0;
/// A spell goes on while rounds burn this many times the budget.
const SPELL_BURN_RATE: f64 = 3.0;

/// All of it fades over the objective's window. The aliases are version 1's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    /// Bad units that were planned for, less those that happened.
    balance: f64,
    #[serde(alias = "windows")]
    units: f64,
    #[serde(alias = "violations")]
    bad: f64,
    /// The sum of the squares of the spells' sizes, and the size of the one under way.
    #[serde(alias = "clumped")]
    squared_spells: f64,
    #[serde(alias = "run")]
    spell: f64,
    #[serde(default)]
    age_s: f64,
}

fn window_s(spec: &ServiceSpec) -> f64 {
    spec.request_window_s.unwrap_or(SECONDS_WINDOW_S)
}

impl Account {
    pub(super) fn charge(&mut self, spec: &ServiceSpec, seconds: f64, judged: Judged) {
        let (budget, kept) = (spec.objective.budget, (-seconds / window_s(spec)).exp());
        // Version 1 counted seconds alone, and kept no age.
        let age_s = if self.age_s == 0.0 { self.units } else { self.age_s };
        self.age_s = age_s * kept + seconds;
        self.units = self.units * kept + judged.units;
        self.bad = self.bad * kept + judged.bad;
        self.squared_spells =
            self.squared_spells * kept + judged.bad * (judged.bad + 2.0 * self.spell);
        let goes_on = judged.bad > (SPELL_BURN_RATE * budget).min(0.5) * judged.units;
        self.spell = if goes_on { self.spell + judged.bad } else { 0.0 };

        let most = self.reserve(spec) + (1.0 - AIM) * budget * self.units_per_s() * window_s(spec);
        self.balance = (self.balance * kept + AIM * budget * judged.units - judged.bad).min(most);
    }

    pub(super) fn spent_share(&self) -> f64 {
        self.bad / self.units.max(1.0)
    }

    fn units_per_s(&self) -> f64 {
        self.units / self.age_s.max(1.0)
    }

    /// Of the spell that the typical miss was in.
    fn spell_size(&self) -> f64 {
        self.squared_spells / self.bad.max(1.0)
    }

    /// What must stay affordable: the next spells, and the chance in a count of misses and in one of spells.
    fn reserve(&self, spec: &ServiceSpec) -> f64 {
        let allowed = spec.objective.budget * self.units;
        let spell = self.spell_size();
        (RESERVE_SPELLS * spell + allowed.sqrt() + RESERVE_DEVIATIONS * (spell * allowed).sqrt())
            .min(MAX_RESERVE_SHARE * allowed)
            .max(LEAST_RESERVE_S * spec.objective.budget * self.units_per_s())
    }

    /// The share of units that the coming minutes may miss.
    pub(super) fn allowed_share(&self, spec: &ServiceSpec) -> f64 {
        let budget = spec.objective.budget.max(1e-7);
        let horizon_s = LEAST_HORIZON_S
            + HORIZON_SHARE * self.age_s
            + (HORIZON_SPELLS * self.spell_size() / (budget * self.units_per_s()).max(1e-9))
                .min(MAX_SPELLS_HORIZON_SHARE * self.age_s);
        let surplus = (self.balance - self.reserve(spec))
            / (budget * self.units_per_s() * horizon_s).max(1e-9);
        // A young account is always short of its reserve, and an old one only if the plans are too bold.
        let haste = if surplus < 0.0 { 1.0 + self.age_s / (self.age_s + HASTE_AGE_S) } else { 1.0 };
        AIM * budget * (haste * surplus).exp().clamp(LEAST_PACE, MOST_PACE)
    }
}
