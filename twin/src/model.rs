//! A service's digital twin: the model of its replicas that tuners and what-if questions simulate.

use common::service_time::ServiceTime;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{
    Rng,
    pool::{ReplicaModel, Request},
    traffic::next_of_uniform,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    pub service_s: f64,
    pub slots: u32,
    pub startup_s: f64,
    /// Equally likely service times, ascending, scaled to a mean of 1.
    shape: Vec<f64>,
}

impl Twin {
    /// `shape` is equally likely service times, ascending, with a mean of 1. It must not be empty.
    pub fn new(service_s: f64, slots: u32, startup_s: f64, shape: Vec<f64>) -> Self {
        Self { service_s, slots, startup_s, shape }
    }

    pub fn shape(&self) -> &[f64] {
        &self.shape
    }

    pub fn replica(&self) -> ReplicaModel {
        ReplicaModel::new(self.slots, self.startup_s)
    }

    pub fn service_time(&self) -> ServiceTime {
        ServiceTime::Empirical { quantiles_s: self.times_s().collect() }
    }

    pub fn times_s(&self) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        self.shape.iter().map(|share| share * self.service_s)
    }

    /// `count` requests at random moments of the second that begins at `start_s`.
    pub fn draw_second(&self, start_s: f64, count: u32, rng: &mut Rng) -> Vec<Request> {
        let mut arrival_s = start_s;
        let draw = |left| {
            arrival_s = next_of_uniform(rng, arrival_s, start_s + 1.0, left);
            Request {
                arrival_s,
                work_s: self.service_s * self.shape[rng.random_range(0..self.shape.len())],
                tag: 0,
            }
        };
        (1..=count).rev().map(draw).collect()
    }
}
