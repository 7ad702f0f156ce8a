//! A saving against one named policy, with its range, in replica-hours and in money.

use std::str::FromStr;

use common::spec::Policy;
use serde::{Deserialize, Serialize};

use super::phrase;

const HOURS_IN_30_DAYS: f64 = 720.0;
const MAX_PRICE: f64 = 1e9;

/// Negative where the other policy is cheaper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saving {
    pub against: String,
    pub pct: f64,
    /// The least and the most among `runs` runs with different random draws.
    pub low_pct: f64,
    pub high_pct: f64,
    pub runs: usize,
    /// Over the time that was compared.
    pub replica_hours: f64,
    pub replica_hours_per_30_days: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money: Option<Money>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Money {
    pub amount: f64,
    pub per_30_days: f64,
    /// As the user wrote it; it may be empty.
    pub currency: String,
}

/// What one replica costs for an hour, such as `0.05`, `$0.05` or `0.05 EUR`.
#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    amount: f64,
    currency: String,
}

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_currency = |c: char| c.is_alphabetic() || c == '$' || c == ' ' || !c.is_ascii();
        let number = text.trim_matches(is_currency);
        let amount = number.parse().ok().filter(|amount| (0.0..=MAX_PRICE).contains(amount));
        let amount =
            amount.ok_or("give what one replica costs for an hour, such as 0.05 or 0.05EUR")?;
        Ok(Self { amount, currency: text.replacen(number, "", 1).trim().to_owned() })
    }
}

fn saved_pct(ours: f64, theirs: f64) -> f64 {
    100.0 * (theirs - ours) / theirs.max(1e-9)
}

/// Three significant digits of a small figure, and all whole ones of a large one.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|least| value.abs() < **least).count();
    format!("{:.decimals$}", value.abs())
}

impl Saving {
    /// Each run is our mean replicas and theirs. `repeats` only widen the range.
    pub fn new(against: String, run: (f64, f64), repeats: &[(f64, f64)], duration_s: f64) -> Self {
        let (pct, saved_replicas) = (saved_pct(run.0, run.1), run.1 - run.0);
        let others = || repeats.iter().map(|(ours, theirs)| saved_pct(*ours, *theirs));
        Self {
            against,
            pct,
            low_pct: others().fold(pct, f64::min),
            high_pct: others().fold(pct, f64::max),
            runs: 1 + repeats.len(),
            replica_hours: saved_replicas * duration_s / 3_600.0,
            replica_hours_per_30_days: saved_replicas * HOURS_IN_30_DAYS,
            money: None,
        }
    }

    pub fn set_price(&mut self, price: &Price) {
        self.money = Some(Money {
            amount: price.amount * self.replica_hours,
            per_30_days: price.amount * self.replica_hours_per_30_days,
            currency: price.currency.clone(),
        });
    }

    pub fn headline(&self) -> String {
        let other = self.against.parse::<Policy>().map_or_else(|_| self.against.clone(), phrase);
        let Self { pct, low_pct, high_pct, runs, .. } = *self;
        let (low, high) = (low_pct.round() + 0.0, high_pct.round() + 0.0);
        let range = |from: f64, to: f64| match runs {
            1 => String::new(),
            _ if from == to => format!(" (the same in {runs} runs)"),
            _ => format!(" ({from}% to {to}% in {runs} runs)"),
        };
        if low > 0.0 {
            format!("SimuScale uses {pct:.0}% fewer replicas than {other}{}.", range(low, high))
        } else if high < 0.0 {
            format!("SimuScale uses {:.0}% more replicas than {other}{}.", -pct, range(-high, -low))
        } else {
            format!(
                "SimuScale uses about as many replicas as {other}: the saving is {}%{}.",
                pct.round() + 0.0,
                range(low, high)
            )
        }
    }

    /// The amount in replica-hours and, given a price, in money.
    pub fn worth(&self) -> String {
        let money = self.money.as_ref().map_or(String::new(), |money| {
            let amount = format!("{:.2} {}", money.per_30_days.abs(), money.currency);
            format!(", worth {}", amount.trim_end())
        });
        format!(
            "That is {} replica-hours {} on this traffic, or {} in 30 days at the same pace{money}.",
            rounded(self.replica_hours),
            if self.pct < 0.0 { "more" } else { "saved" },
            rounded(self.replica_hours_per_30_days),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headline_claims_only_what_every_run_shows() {
        let headline = |ours, repeat| {
            Saving::new("hpa:70%".into(), (ours, 10.0), &[(repeat, 10.0)], 1.0).headline()
        };
        assert_eq!(
            headline(8.0, 7.5),
            "SimuScale uses 20% fewer replicas than a Kubernetes HPA at 70% CPU (20% to 25% in 2 runs)."
        );
        assert!(
            headline(12.0, 13.0)
                .contains("20% more replicas than a Kubernetes HPA at 70% CPU (20% to 30%")
        );
        assert!(headline(9.5, 10.2).contains("about as many"));
    }

    #[test]
    fn a_price_turns_replica_hours_into_money() {
        let mut saving = Saving::new("fixed:10".into(), (8.0, 10.0), &[], 7_200.0);
        for (price, worth) in
            [("0.05", "72.00."), ("$0.05", "72.00 $."), ("0.05 EUR", "72.00 EUR.")]
        {
            saving.set_price(&price.parse().unwrap());
            let expected = "That is 4.00 replica-hours saved on this traffic, or 1440 in 30 days at the same pace, worth";
            assert_eq!(saving.worth(), format!("{expected} {worth}"));
        }
        assert!(["0,05", "-1", "inf", "NaN", ""].iter().all(|bad| bad.parse::<Price>().is_err()));
    }
}
