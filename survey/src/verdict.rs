//! Whether a service kept its objective, as far as that was seen.

use prometheus::LEAST_COVERAGE;

use crate::{estimate::Estimate, history::ServiceHistory};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Kept,
    LikelyKept,
    /// What was seen kept it, but the time that was not is more than the budget.
    Unknown,
    LikelyMissed,
    Missed,
}

impl Verdict {
    /// `spent` is of the requests that were seen.
    pub(crate) fn of(spent: Estimate, budget: f64, history: &ServiceHistory) -> Self {
        let unseen_spent = history.unseen_share / budget;
        let sees_all = history.shows_failures && history.coverage >= LEAST_COVERAGE;
        if spent.low > 1.0 {
            Self::Missed
        } else if spent.value > 1.0 {
            Self::LikelyMissed
        } else if unseen_spent > 1.0 {
            Self::Unknown
        } else if spent.high + unseen_spent > 1.0 || !sees_all {
            Self::LikelyKept
        } else {
            Self::Kept
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_seen_is_called_kept() {
        for (spent, unseen_share, shows_failures, verdict) in [
            (0.5, 0.004, true, Verdict::Kept),
            (0.5, 0.006, true, Verdict::LikelyKept),
            (0.5, 0.0, false, Verdict::LikelyKept),
            (0.5, 6.0 / 168.0, true, Verdict::Unknown),
            (1.5, 6.0 / 168.0, false, Verdict::Missed),
        ] {
            let history = ServiceHistory {
                unseen_share,
                shows_failures,
                coverage: 1.0,
                ..Default::default()
            };
            assert_eq!(Verdict::of(Estimate::exactly(spent), 0.01, &history), verdict);
        }
    }
}
