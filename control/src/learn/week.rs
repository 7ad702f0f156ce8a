//! What the arrival rate did next at this time of earlier weeks.
//!
//! With `r` the mean rate of each minute of the wall clock, and `W` a week, round `k` saw the change
//! `r(t + ahead − kW) − r(t − kW)`. The part of it that Poisson noise can explain is dropped. The
//! expected change is the median over the last three rounds, so one odd week is outvoted.
//!
//! Unlike a [cycle](super::cycle), the period is given: a few rounds are too few to search for it.

use serde::{Deserialize, Serialize};

use super::samples::Samples;

pub(super) const WEEK_S: f64 = 7.0 * 86_400.0;
const MINUTES_PER_WEEK: usize = 10_080;
const ROUNDS: usize = 3;
const MINUTES_KEPT: usize = ROUNDS * MINUTES_PER_WEEK + 2;
// Chosen, not fitted: no benchmark trace is a week long.
const NOISE_DEVIATIONS: f64 = 3.0;
/// What is believed of a change that has been seen once.
const FIRST_ROUND_SHARE: f64 = 2.0 / 3.0;
/// The change is counted from this long ago, since the level that it is added to lags as much.
const LEVEL_LAG_S: f64 = 4.0;
/// A clock that goes further back than this leaves the samples out of phase.
const MAX_MINUTES_BACK: i64 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Week {
    minutes: Samples,
    /// The minute under way, counted from the Unix epoch.
    minute: Option<i64>,
}

fn minute_of(unix_s: f64) -> i64 {
    (unix_s / 60.0).floor() as i64
}

impl Week {
    /// Call for each second in which the rate is known.
    pub(super) fn observe(&mut self, unix_s: f64, rps: f64) {
        let now = minute_of(unix_s);
        match self.minute.map(|minute| now.saturating_sub(minute)) {
            Some(passed) if (-MAX_MINUTES_BACK..=0).contains(&passed) => {}
            Some(passed) if (1..MINUTES_KEPT as i64).contains(&passed) => {
                for _ in 0..passed {
                    self.minutes.close(60, MINUTES_KEPT);
                }
                self.minute = Some(now);
            }
            _ => *self = Self { minutes: Samples::default(), minute: Some(now) },
        }
        self.minutes.add(rps);
    }

    /// How far the rate `ahead_s` from now lay above the present one; 0 before a week has passed.
    pub(super) fn expected_change_rps(&self, unix_s: f64, ahead_s: f64) -> f64 {
        let rate_in = |round: usize, offset_s: f64| {
            let minutes_on = minute_of(unix_s + offset_s).checked_sub(self.minute?)?;
            let age = ((round * MINUTES_PER_WEEK) as i64 - 1).checked_sub(minutes_on)?;
            self.minutes.get(age.try_into().ok()?).map(f64::from)
        };
        let change_in = |round: usize| {
            let (from_rps, to_rps) = (rate_in(round, -LEVEL_LAG_S)?, rate_in(round, ahead_s)?);
            let noise_rps = NOISE_DEVIATIONS * ((from_rps + to_rps) / 60.0).sqrt();
            Some(to_rps - from_rps - (to_rps - from_rps).clamp(-noise_rps, noise_rps))
        };
        let median = |a: f64, b: f64, c: f64| c.clamp(a.min(b), a.max(b));
        let mut changes = (1..=ROUNDS).filter_map(change_in);
        match changes.next().map(|first| (first, changes.next())) {
            None => 0.0,
            Some((only, None)) => FIRST_ROUND_SHARE * only,
            Some((first, Some(second))) => median(first, second, changes.next().unwrap_or(0.0)),
        }
    }

    pub(super) fn is_sane(&self) -> bool {
        self.minutes.is_sane()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each week the rate is 50, but for the second hour, which has that week's `peaks_rps`.
    /// Returns what is expected 10 s before that hour in the week that follows.
    fn expected_after(peaks_rps: &[Option<f64>]) -> f64 {
        let mut week = Week::default();
        for (round, peak_rps) in peaks_rps.iter().enumerate() {
            for second in (3_400..3_800).filter(|_| peak_rps.is_some()) {
                let rps = peak_rps.filter(|_| second >= 3_600).unwrap_or(50.0);
                week.observe(round as f64 * WEEK_S + f64::from(second), rps);
            }
        }
        let now_s = peaks_rps.len() as f64 * WEEK_S + 3_590.0;
        week.observe(now_s, 50.0);
        assert_eq!(week.expected_change_rps(now_s, 5.0), 0.0, "the step is further off");
        week.expected_change_rps(now_s, 15.0)
    }

    #[test]
    fn a_step_that_returns_is_expected_and_an_odd_week_is_outvoted() {
        let (step, level) = (Some(150.0), Some(50.0));
        assert!((60.0..70.0).contains(&expected_after(&[step])));
        for rounds in [&[step, step][..], &[step, level, step], &[step, None, step]] {
            assert!((90.0..100.0).contains(&expected_after(rounds)), "{rounds:?}");
        }
        for rounds in [
            &[][..],
            &[level, step],
            &[level, level, step],
            &[Some(52.0)],
            &[step, None, None, None],
        ] {
            assert_eq!(expected_after(rounds), 0.0, "{rounds:?}");
        }
    }
}
