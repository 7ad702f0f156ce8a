//! The account of an objective on requests: what its window has seen, and how fast the budget burns.
//!
//! `burn rate = share of slow requests ÷ budget` over some time, and `budget left = 1 − burn rate` over
//! the window. Both count only the requests that were seen. The history keeps the same sums on disk.

use std::collections::BTreeMap;

use common::{message::JudgedDigest, spec::ServiceSpec};
use formats::history::{RequestTotals, TotalsSpan};

use crate::{history::History, key::ServiceKey, view::AccountView};

const SHORT_BURN_S: f64 = 300.0;
const LONG_BURN_S: f64 = 3_600.0;

/// Totals by the start of their span.
struct Sums {
    span: TotalsSpan,
    kept_s: f64,
    by_start_s: BTreeMap<i64, RequestTotals>,
}

impl Sums {
    fn add(&mut self, unix_s: f64, totals: RequestTotals) {
        *self.by_start_s.entry(self.span.start_s(unix_s)).or_default() += totals;
        let oldest_s = self.span.start_s(unix_s - self.kept_s);
        while self.by_start_s.first_key_value().is_some_and(|(start_s, _)| *start_s < oldest_s) {
            self.by_start_s.pop_first();
        }
    }

    /// The span in which the time begins counts whole.
    fn of_last(&self, length_s: f64, unix_s: f64) -> RequestTotals {
        let mut sum = RequestTotals::default();
        for (_, totals) in self.by_start_s.range(self.span.start_s(unix_s - length_s)..) {
            sum += *totals;
        }
        sum
    }
}

/// What an account is kept for. Another target needs no other account: the same requests were slow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Terms {
    latency_s: f64,
    window_s: f64,
}

impl Terms {
    /// `None` for an objective on seconds.
    pub(crate) fn of(spec: &ServiceSpec) -> Option<Self> {
        Some(Self { latency_s: spec.objective.latency_s, window_s: spec.request_window_s? })
    }
}

pub(crate) struct Account {
    latency_s: f64,
    window_s: f64,
    last_hour: Sums,
    window: Sums,
}

impl Account {
    /// Blocks while it reads the history.
    pub(crate) fn open(history: &History, key: &ServiceKey, terms: Terms) -> Self {
        let Terms { latency_s, window_s } = terms;
        let stored = |span: TotalsSpan, kept_s: f64| {
            let totals = history.read(key, kept_s + span.length_s(), |recent| {
                recent.request_totals(span, latency_s)
            });
            let totals = totals.unwrap_or_else(|error| {
                tracing::warn!(service = %key.service, "the budget's account starts empty: {error:#}");
                Vec::new()
            });
            Sums { span, kept_s, by_start_s: totals.into_iter().collect() }
        };
        let is_short = window_s <= TotalsSpan::Minute.kept_s();
        Self {
            latency_s,
            window_s,
            last_hour: stored(TotalsSpan::Minute, LONG_BURN_S),
            window: stored(if is_short { TotalsSpan::Minute } else { TotalsSpan::Hour }, window_s),
        }
    }

    pub(crate) fn add(&mut self, unix_s: f64, second: &JudgedDigest) {
        if second.accounted_latency_s() == Some(self.latency_s) {
            let JudgedDigest { judged_requests, slow_requests, .. } = *second;
            let totals = RequestTotals { seen_s: 1.0, judged_requests, slow_requests };
            self.last_hour.add(unix_s, totals);
            self.window.add(unix_s, totals);
        }
    }

    pub(crate) fn view(&self, budget: f64, unix_s: f64) -> AccountView {
        let slow_share = |totals: RequestTotals| {
            (totals.judged_requests > 0.0).then(|| totals.slow_requests / totals.judged_requests)
        };
        let burn_rate = |length_s| {
            slow_share(self.last_hour.of_last(length_s, unix_s)).map(|share| share / budget)
        };
        let totals = self.window.of_last(self.window_s, unix_s);
        AccountView {
            window_s: self.window_s,
            seen_s: totals.seen_s.min(self.window_s),
            requests: totals.judged_requests,
            slow_requests: totals.slow_requests,
            good_pct: slow_share(totals).map(|share| 100.0 * (1.0 - share)),
            budget_left_pct: slow_share(totals).map(|share| 100.0 * (1.0 - share / budget)),
            burn_rate_5m: burn_rate(SHORT_BURN_S),
            burn_rate_1h: burn_rate(LONG_BURN_S),
        }
    }
}
