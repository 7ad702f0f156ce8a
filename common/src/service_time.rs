//! How long a replica works on one request, and the model file that stores it.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::units::Seconds;

const MODEL_FILE_VERSION: u32 = 1;
const MAX_MODEL_FILE_BYTES: u64 = 4 << 20;
const MAX_SERVICE_S: f64 = 86_400.0;

/// A distribution of service times. Draws below zero count as zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "family", rename_all = "kebab-case")]
pub enum ServiceTime {
    Constant {
        mean_s: f64,
    },
    Exponential {
        mean_s: f64,
    },
    Normal {
        mean_s: f64,
        sd_s: f64,
    },
    /// `shift_s + exp(mu + sigma * z)` seconds.
    Lognormal {
        mu: f64,
        sigma: f64,
        shift_s: f64,
    },
    Pareto {
        scale_s: f64,
        shape: f64,
    },
    Mixture {
        components: Vec<Gaussian>,
    },
    /// Evenly spaced quantiles from the least to the greatest time, joined by straight lines.
    Empirical {
        quantiles_s: Vec<f64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gaussian {
    pub weight: f64,
    pub mean_s: f64,
    pub sd_s: f64,
}

#[derive(Serialize, Deserialize)]
struct ModelFile {
    version: u32,
    service_time: ServiceTime,
}

impl ServiceTime {
    /// The coefficient of variation that is assumed where only a mean is given.
    pub const USUAL_VARIATION: f64 = 0.3;

    pub fn lognormal(mean_s: f64, variation: f64) -> Self {
        let variance = variation.mul_add(variation, 1.0).ln();
        Self::Lognormal { mu: mean_s.ln() - variance / 2.0, sigma: variance.sqrt(), shift_s: 0.0 }
    }

    /// Reads `MEAN`, `lognormal:MEAN:CV`, `exponential:MEAN`, `constant:MEAN`, or a model file relative to `base`.
    pub fn resolve(text: &str, base: &Path) -> anyhow::Result<Self> {
        let seconds =
            |text: &str| text.parse::<Seconds>().map(|mean| mean.0).map_err(anyhow::Error::msg);
        let lowercase = text.trim().to_lowercase();
        let file = base.join(text);
        let model = match lowercase.split(':').collect::<Vec<_>>()[..] {
            ["constant", mean] => Self::Constant { mean_s: seconds(mean)? },
            ["exponential", mean] => Self::Exponential { mean_s: seconds(mean)? },
            ["lognormal", mean, variation] => match variation.parse::<f64>() {
                Ok(variation) if variation >= 0.0 => Self::lognormal(seconds(mean)?, variation),
                _ => bail!("{variation:?} is not a coefficient of variation, such as 0.3"),
            },
            [mean] if seconds(mean).is_ok() && !file.exists() => {
                Self::lognormal(seconds(mean)?, Self::USUAL_VARIATION)
            }
            _ => Self::read_model_file(&file).with_context(|| {
                format!("{text:?} is not a mean such as 50ms, lognormal:MEAN:CV, exponential:MEAN, constant:MEAN or a model file from `simuscale fit`")
            })?,
        };
        ensure!(
            model.is_valid(),
            "the service time {text:?} needs finite parameters and a mean above 0 and at most a day"
        );
        Ok(model)
    }

    fn read_model_file(path: &Path) -> anyhow::Result<Self> {
        let mut text = String::new();
        File::open(path)?.take(MAX_MODEL_FILE_BYTES).read_to_string(&mut text)?;
        let file: ModelFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(
            file.version <= MODEL_FILE_VERSION,
            "model file version {} needs a newer SimuScale",
            file.version
        );
        Ok(file.service_time)
    }

    /// The text of a model file that [`Self::resolve`] reads.
    pub fn to_model_file(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(&ModelFile {
            version: MODEL_FILE_VERSION,
            service_time: self.clone(),
        })
    }

    pub fn mean_s(&self) -> f64 {
        match self {
            Self::Constant { mean_s }
            | Self::Exponential { mean_s }
            | Self::Normal { mean_s, .. } => *mean_s,
            Self::Lognormal { mu, sigma, shift_s } => shift_s + (mu + sigma * sigma / 2.0).exp(),
            Self::Pareto { scale_s, shape } => scale_s * shape / (shape - 1.0),
            Self::Mixture { components } => {
                let weight: f64 = components.iter().map(|part| part.weight).sum();
                components.iter().map(|part| part.weight * part.mean_s).sum::<f64>() / weight
            }
            Self::Empirical { quantiles_s } => {
                let steps = quantiles_s.windows(2);
                steps.clone().map(|pair| (pair[0] + pair[1]) / 2.0).sum::<f64>()
                    / steps.len() as f64
            }
        }
    }

    pub fn is_valid(&self) -> bool {
        let is_time = |seconds: &f64| (0.0..=MAX_SERVICE_S).contains(seconds);
        let shape_is_valid = match self {
            Self::Constant { .. } | Self::Exponential { .. } => true,
            Self::Normal { sd_s, .. } => is_time(sd_s),
            Self::Lognormal { sigma, .. } => *sigma >= 0.0,
            Self::Pareto { shape, .. } => *shape > 1.0,
            Self::Mixture { components } => {
                components.iter().all(|part| part.weight >= 0.0 && is_time(&part.sd_s))
            }
            Self::Empirical { quantiles_s } => {
                quantiles_s.is_sorted() && quantiles_s.iter().all(is_time)
            }
        };
        shape_is_valid && self.mean_s() > 0.0 && is_time(&self.mean_s())
    }
}
