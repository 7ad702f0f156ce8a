//! Kubernetes' Horizontal Pod Autoscaler with a CPU utilisation target.

use common::{message::Reason, spec::HPA_DOWN_WINDOW_S};
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Advice, Needs, Proposal, Rule, Situation, whole_replicas},
    window::{Every, Recent, TrailingMax},
};

const PERIOD_S: u32 = 15;
const TOLERANCE: f64 = 0.1 + 1e-9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hpa {
    target_percent: f64,
    down_window_s: f64,
    cpu_shares: Recent<f64>,
    advice: Option<TrailingMax>,
    evaluation: Every,
}

/// The pods of one evaluation.
struct Pods {
    current: u32,
    measured: u32,
    unready: u32,
    mean_percent: f64,
}

impl Hpa {
    pub(super) fn new(target: f64, down_window_s: f64) -> Self {
        Self {
            target_percent: target * 100.0,
            down_window_s,
            cpu_shares: Recent::default(),
            advice: None,
            evaluation: Every::default(),
        }
    }
}

impl Rule for Hpa {
    fn needs(&self) -> Needs {
        Needs::NONE
    }

    fn propose(&mut self, now: &Situation<'_>, _: &Advice) -> Option<Proposal> {
        // The count that it finds is its first advice, which holds off a scale-in for one window.
        let advice = self.advice.get_or_insert_with(|| {
            let mut advice = TrailingMax::default();
            advice.push(now.now_s - 1.0, f64::from(now.current), self.down_window_s);
            advice
        });
        if let Some(cpu) = now.seen.cpu {
            self.cpu_shares.push(cpu.mean_share, PERIOD_S as usize);
        }
        let is_due = self.evaluation.is_due(PERIOD_S);
        let Some(cpu) = now.seen.cpu else {
            return Some(Proposal::new(now.current, Reason::Learning));
        };
        if !is_due {
            return None;
        }
        let pods = Pods {
            current: now.current,
            measured: cpu.replicas,
            unready: now.seen.replicas.starting + now.seen.replicas.unready,
            mean_percent: self.cpu_shares.mean_of_last(PERIOD_S as usize)? * 100.0,
        };
        let advised = pods.advice(self.target_percent);
        let highest = advice.push(now.now_s, f64::from(advised), self.down_window_s) as u32;
        let replicas = if self.down_window_s == HPA_DOWN_WINDOW_S {
            // Without a `behavior` block the window's highest advice stands, even above the current count.
            highest.min((2 * now.current).max(4))
        } else {
            // Another window needs such a block. It then only holds the count, and a step may be 4 pods.
            advised.max(highest.min(now.current)).min((2 * now.current).max(now.current + 4))
        };
        Some(Proposal::new(replicas, if advised < replicas { Reason::Hold } else { Reason::Cpu }))
    }
}

/// One evaluation, before its window and its limits. `cpu_pct` is the mean of the ready pods.
pub fn hpa_advice(ready: u32, starting: u32, cpu_pct: f64, target_pct: f64) -> u32 {
    Pods { current: ready + starting, measured: ready, unready: starting, mean_percent: cpu_pct }
        .advice(target_pct)
}

impl Pods {
    fn advice(&self, target_percent: f64) -> u32 {
        // The controller works in whole percents.
        let ratio_of = |total_percent: f64, pods: u32| {
            (total_percent / f64::from(pods.max(1)) + 1e-9).floor() / target_percent
        };
        let mut total_percent = self.mean_percent * f64::from(self.measured);
        let first_ratio = ratio_of(total_percent, self.measured);

        // Pods without a figure damp the move: as idle on the way up, as full on the way down.
        let missing = self.current.saturating_sub(self.measured + self.unready);
        let mut counted = self.measured + missing;
        if first_ratio > 1.0 {
            counted += self.unready;
        } else {
            total_percent += f64::from(missing) * target_percent.max(100.0);
        }
        let ratio = ratio_of(total_percent, counted);
        let advised = whole_replicas(ratio * f64::from(counted));
        let contradicts =
            (first_ratio > 1.0) != (ratio > 1.0) || (ratio > 1.0) != (advised > self.current);
        if (ratio - 1.0).abs() <= TOLERANCE || contradicts { self.current } else { advised }
    }
}
