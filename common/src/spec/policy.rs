use std::{fmt, str::FromStr};

use super::MAX_REPLICAS;
use crate::units::{Seconds, Share};

const SPELLINGS_WITH_SETTINGS: &str =
    "fixed:12, latency:600ms[:random|gradient[:MODE[:HORIZON]]], hpa:70%[:DOWN_WINDOW] or kpa:70%";
/// The HPA's delay of scale-in, unless it is given another.
pub const HPA_DOWN_WINDOW_S: f64 = 300.0;
const PAPER_HORIZON_S: f64 = 30.0;

/// The list of policies, handed to the macro `$consumer`.
///
/// An entry is the policy's word, which is also its module in `control/src/policy`, and its variant of
/// [`Policy`], which is also its type there. A policy without settings needs nothing else here.
#[doc(hidden)]
#[macro_export]
macro_rules! list_policies {
    ($consumer:ident) => {
        $consumer! {
            /// Sized by the twin, to keep the objective.
            #[default]
            auto: Auto,
            /// Sized for the load, with a fixed headroom.
            demand: Demand,
            fixed: Fixed(count: u32),
            /// The SimuScale paper's rule: replicas × p95 ÷ threshold.
            latency: Latency { threshold_s: f64, tuner: Option<PaperTuner> },
            /// Kubernetes' Horizontal Pod Autoscaler on CPU utilisation.
            hpa: Hpa { target: f64, down_window_s: f64 },
            /// Knative's autoscaler on concurrency, as a share of a replica's slots.
            kpa: Kpa { target: f64 },
            /// Fuzzy Q-learning.
            fuzzy: Fuzzy,
        }
    };
}

macro_rules! declare_policy {
    (@plain $variant:ident) => { Some(Policy::$variant) };
    (@plain $variant:ident $($settings:ident)+) => { None };
    ($(
        $(#[$meta:meta])*
        $word:ident: $variant:ident $(($only:ident: $only_type:ty))? $({ $($name:ident: $type:ty),* })?,
    )*) => {
        /// How a service's replica count is chosen.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub enum Policy {
            $($(#[$meta])* $variant $(($only_type))? $({ $($name: $type),* })?,)*
        }

        /// The policies that are spelled by their word alone; `None` for each that has settings.
        const PLAIN: &[Option<Policy>] = &[$(declare_policy!(@plain $variant $($only)? $($($name)*)?),)*];

        impl Policy {
            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => stringify!($word),)*
                }
            }
        }
    };
}

list_policies!(declare_policy);

/// One of the SimuScale paper's ways to tune the latency threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PaperTuner {
    pub search: PaperSearch,
    pub mode: PaperMode,
    pub horizon_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PaperSearch {
    Random,
    Gradient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PaperMode {
    Performance,
    Balanced,
    BalancedPerf,
}

const SEARCHES: [(&str, PaperSearch); 2] =
    [("random", PaperSearch::Random), ("gradient", PaperSearch::Gradient)];
const MODES: [(&str, PaperMode); 3] = [
    ("performance", PaperMode::Performance),
    ("balanced", PaperMode::Balanced),
    ("balanced-perf", PaperMode::BalancedPerf),
];

fn by_word<T: Copy>(table: &[(&str, T)], word: &str) -> Result<T, String> {
    let words = || table.iter().map(|row| row.0).collect::<Vec<_>>().join(", ");
    table
        .iter()
        .find(|row| row.0 == word)
        .map(|row| row.1)
        .ok_or_else(|| format!("{word:?} is not one of {}", words()))
}

fn word_for<T: PartialEq>(table: &[(&'static str, T)], value: &T) -> &'static str {
    table.iter().find(|row| row.1 == *value).map_or("", |row| row.0)
}

fn seconds_within(text: &str, least_s: f64) -> Result<f64, String> {
    let seconds = text.parse::<Seconds>()?.0;
    let in_range = (least_s..=3_600.0).contains(&seconds);
    in_range
        .then_some(seconds)
        .ok_or_else(|| format!("{text} is not between {} and 1h", Seconds(least_s)))
}

fn target(text: &str) -> Result<f64, String> {
    Some(text.parse::<Share>()?.0)
        .filter(|share| *share >= 0.01)
        .ok_or_else(|| format!("the target {text} is below 1%"))
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lowercase = text.to_lowercase();
        Ok(match lowercase.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["fixed", count] => match count.parse() {
                Ok(count @ 1..=MAX_REPLICAS) => Self::Fixed(count),
                _ => return Err(format!("{text:?} needs a count from 1 to {MAX_REPLICAS}")),
            },
            ["latency", threshold] => {
                Self::Latency { threshold_s: seconds_within(threshold, 1e-4)?, tuner: None }
            }
            ["latency", threshold, search, ref rest @ ..] if rest.len() <= 2 => Self::Latency {
                threshold_s: seconds_within(threshold, 1e-4)?,
                tuner: Some(PaperTuner {
                    search: by_word(&SEARCHES, search)?,
                    mode: rest
                        .first()
                        .map_or(Ok(PaperMode::BalancedPerf), |mode| by_word(&MODES, mode))?,
                    horizon_s: rest
                        .get(1)
                        .map_or(Ok(PAPER_HORIZON_S), |horizon| seconds_within(horizon, 5.0))?,
                }),
            },
            ["hpa", share] => {
                Self::Hpa { target: target(share)?, down_window_s: HPA_DOWN_WINDOW_S }
            }
            ["hpa", share, window] => {
                Self::Hpa { target: target(share)?, down_window_s: seconds_within(window, 0.0)? }
            }
            ["kpa", share] => Self::Kpa { target: target(share)? },
            _ => {
                let mut plain = PLAIN.iter().flatten().copied();
                let words: Vec<&str> = plain.clone().map(Self::word).collect();
                plain.find(|policy| policy.word() == lowercase.trim()).ok_or_else(|| {
                    format!(
                        "{text:?} is not a policy: use {}, {SPELLINGS_WITH_SETTINGS}",
                        words.join(", ")
                    )
                })?
            }
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match *self {
            Self::Fixed(count) => format!("fixed:{count}"),
            Self::Latency { threshold_s, tuner: None } => {
                format!("latency:{}", Seconds(threshold_s))
            }
            Self::Latency { threshold_s, tuner: Some(tuner) } => {
                let (search, mode) =
                    (word_for(&SEARCHES, &tuner.search), word_for(&MODES, &tuner.mode));
                format!(
                    "latency:{}:{search}:{mode}:{}",
                    Seconds(threshold_s),
                    Seconds(tuner.horizon_s)
                )
            }
            Self::Hpa { target, down_window_s } if down_window_s == HPA_DOWN_WINDOW_S => {
                format!("hpa:{}", Share(target))
            }
            Self::Hpa { target, down_window_s } => {
                format!("hpa:{}:{}", Share(target), Seconds(down_window_s))
            }
            Self::Kpa { target } => format!("kpa:{}", Share(target)),
            plain => plain.word().to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_prints_as_it_is_typed() {
        for text in [
            "auto",
            "fixed:12",
            "latency:600ms",
            "latency:1.5s:gradient:balanced:60s",
            "hpa:70%",
            "hpa:55%:0s",
            "kpa:135%",
        ] {
            assert_eq!(text.parse::<Policy>().unwrap().to_string(), text);
        }
        for text in ["", "fixed:0", "hpa:70", "latency:600", "latency:1s:newton", "kpa:0%"] {
            assert!(text.parse::<Policy>().is_err(), "{text}");
        }
    }
}
