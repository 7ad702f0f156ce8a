//! An objective as files and flags state it, in either of its forms.

use serde::{Deserialize, Serialize};

use super::{DEFAULT_REQUEST_WINDOW_S, Objective, ServiceSpec, Slo};
use crate::units::{Seconds, Share};

/// With `target`, an objective on requests. Without, one on seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatedObjective {
    pub latency: Seconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentile: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Share>,
    #[serde(alias = "chunkGap", skip_serializing_if = "Option::is_none")]
    pub chunk_gap: Option<Seconds>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
}

impl StatedObjective {
    /// Refuses keys of one form beside those of the other. Ranges are for [`ServiceSpec::validate`].
    pub fn check_form(&self) -> Result<(), String> {
        match (self.target, self.window) {
            (Some(_), _) if self.percentile.is_some() || self.budget.is_some() => Err(
                "slo.target: it counts requests, while `percentile` and `budget` count seconds; leave those two out, or `target`"
                    .to_owned(),
            ),
            (None, Some(_)) => {
                Err("slo.window: it belongs to a target; add one, such as target = \"99%\"".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// `None` for an objective on seconds.
    pub fn request_window_s(&self) -> Option<f64> {
        self.target.map(|_| self.window.map_or(DEFAULT_REQUEST_WINDOW_S, |window| window.0))
    }

    /// A target stands in it as the percentile, and the rest of 100% as the budget.
    pub(crate) fn slo(&self) -> Slo {
        let Self { latency, percentile, budget, .. } = *self;
        match self.target.map(|target| Objective::on_requests(latency.0, target.0)) {
            Some(Objective { percentile, budget, .. }) => {
                Slo { latency, percentile: Some(percentile), budget: Some(Share(budget)) }
            }
            None => Slo { latency, percentile, budget },
        }
    }

    /// A spec with this objective, and defaults for all else.
    pub fn spec(&self, min_replicas: u32, max_replicas: u32) -> Result<ServiceSpec, String> {
        self.check_form()?;
        Ok(self.beside(ServiceSpec::new(self.slo().into(), min_replicas, max_replicas)))
    }

    /// `spec` with the keys that a [`Slo`] has no place for.
    pub(crate) fn beside(&self, spec: ServiceSpec) -> ServiceSpec {
        ServiceSpec {
            request_window_s: self.request_window_s(),
            chunk_gap_s: self.chunk_gap.map(|gap| gap.0),
            ignore: self.ignore.clone(),
            ..spec
        }
    }
}
