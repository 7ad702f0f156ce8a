//! Built-in traffic. All but `wave` and `step` are the workloads of the fuzzy Q-learning paper.

use std::{f64::consts::TAU, str::FromStr};

use crate::Traffic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Wave,
    Step,
    PredictableBursting,
    Variations,
    FastGrowth,
    OnAndOff,
}

const NAMES: [(&str, Pattern); 6] = [
    ("wave", Pattern::Wave),
    ("step", Pattern::Step),
    ("predictable-bursting", Pattern::PredictableBursting),
    ("variations", Pattern::Variations),
    ("fast-growth", Pattern::FastGrowth),
    ("on-and-off", Pattern::OnAndOff),
];

impl Pattern {
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|row| row.1 == self).map_or("", |row| row.0)
    }

    /// From 0 to 1, `progress` being the share of the run that has passed.
    fn level(self, progress: f64) -> f64 {
        let wave = |rounds: f64| (1.0 - (TAU * rounds * progress).cos()) / 2.0;
        match self {
            Self::Wave => wave(1.0),
            Self::Step => f64::from(progress >= 1.0 / 3.0),
            Self::PredictableBursting => wave(4.0).powi(2),
            Self::Variations => 0.55 * wave(2.3) + 0.3 * wave(5.9) + 0.15 * wave(13.7),
            Self::FastGrowth => progress.powi(2),
            Self::OnAndOff => f64::from((4.0 * progress).fract() >= 0.5),
        }
    }

    /// The pattern between two rates, stretched over `duration_s`.
    pub fn traffic(self, low_rps: f64, high_rps: f64, duration_s: f64) -> Traffic {
        let step_s = (duration_s / 3_600.0).ceil().max(1.0);
        let times_s =
            (0..(duration_s / step_s).ceil() as u32).map(|index| f64::from(index) * step_s);
        let steps = times_s.map(|time_s| {
            (time_s, low_rps + (high_rps - low_rps) * self.level(time_s / duration_s))
        });
        Traffic::Rates { steps: steps.collect(), duration_s }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|row| row.0.eq_ignore_ascii_case(text.trim()));
        found.map(|row| row.1).ok_or_else(|| {
            format!("{text:?} is not a pattern: use {}", NAMES.map(|row| row.0).join(", "))
        })
    }
}
