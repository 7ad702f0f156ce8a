//! Whether a backtest simulates every request, or takes the short cut.

use anyhow::ensure;
use common::spec::Policy;

use super::Args;

/// From this many requests on, the short cut is taken where it can judge the objective.
const LONG_TRAFFIC_REQUESTS: f64 = 2e7;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sampling {
    Exact,
    ShortCut,
    /// It was asked for, but its sample is small for the objective's budget.
    RoughShortCut,
}

impl Sampling {
    pub(super) fn choose(args: &Args, run: &sim::Run<'_>) -> anyhow::Result<Self> {
        ensure!(
            run.allows_short_cut() || !args.short_cut,
            "--short-cut: it needs rates or counts of requests, without --ignore, --stream and \
             --telemetry prometheus; leave it out"
        );
        let is_long = run.traffic.expected_requests() >= LONG_TRAFFIC_REQUESTS;
        let is_wanted = args.short_cut || is_long && run.allows_short_cut() && !args.exact;
        Ok(match (is_wanted, run.is_short_cut_precise()) {
            (true, true) => Self::ShortCut,
            _ if args.short_cut => Self::RoughShortCut,
            _ => Self::Exact,
        })
    }

    /// On a line of its own.
    pub(super) fn sentences(self, mut policies: impl Iterator<Item = Policy>) -> String {
        let has_threshold = policies.any(|policy| matches!(policy, Policy::Latency { .. }));
        let caveat = (self != Self::Exact && has_threshold).then_some(
            " A latency threshold answers to rare slow spells, so its replicas may be off by a tenth.",
        );
        format!("{}{}", self.method(), caveat.unwrap_or_default())
    }

    fn method(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::ShortCut => {
                "\nShort cut: a sample of the seconds was simulated request by request, and replayed \
                 for those like them. --exact simulates every request."
            }
            Self::RoughShortCut => {
                "\nShort cut: only a sample of the seconds was simulated, which is too small to tell \
                 whether this objective is kept. --exact simulates every request."
            }
        }
    }
}
