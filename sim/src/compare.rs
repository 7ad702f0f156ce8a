//! What makes a comparison of policies fair, and its result fit to quote. Backtests and the coordinator share it.

mod reach;
mod saving;
mod settle;

use common::{
    spec::{HPA_DOWN_WINDOW_S, Policy},
    units::{Seconds, Share},
};

pub use reach::{best_possible_s, what_more_replicas_do, why_no_count_helps};
pub use saving::{Money, Price, Saving};
pub use settle::settled_count;

pub const STOCK_HPA: Policy = Policy::Hpa { target: 0.7, down_window_s: HPA_DOWN_WINDOW_S };
/// Less traffic than this is too little to judge by: an HPA alone waits 5 minutes before it scales in.
pub const LEAST_JUDGED_S: f64 = 600.0;

/// A policy's name for a reader who does not know our flags.
pub fn title(policy: Policy) -> String {
    match policy {
        Policy::Auto => "SimuScale".to_owned(),
        Policy::Fixed(count) => format!("Fixed count of {count}"),
        Policy::Hpa { target, down_window_s } if down_window_s == HPA_DOWN_WINDOW_S => {
            format!("Kubernetes HPA at {} CPU", Share(target))
        }
        Policy::Hpa { target, down_window_s } => {
            format!(
                "Kubernetes HPA at {} CPU with a {} window",
                Share(target),
                Seconds(down_window_s)
            )
        }
        Policy::Kpa { target } => format!("Knative at {} of its concurrency", Share(target)),
        Policy::Latency { threshold_s, tuner: None } => {
            format!("Latency threshold of {}", Seconds(threshold_s))
        }
        other => format!("Policy {other}"),
    }
}

/// The title as it reads inside a sentence.
pub fn phrase(policy: Policy) -> String {
    let title = title(policy);
    match policy {
        Policy::Auto | Policy::Kpa { .. } => title,
        Policy::Hpa { .. } => format!("a {title}"),
        Policy::Fixed(_) | Policy::Latency { tuner: None, .. } => {
            format!("a {}", title.to_lowercase())
        }
        other => format!("the policy {other}"),
    }
}
