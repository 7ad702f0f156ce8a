//! A run over time: in full as a file, and in a few hundred points for charts.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::Context;
use common::{Sketch, message::Observation, spec::ServiceSpec};
use sim::Second;

const POINTS: f64 = 400.0;

pub(super) struct TimelineFile(io::Result<BufWriter<File>>);

impl TimelineFile {
    pub(super) fn create(path: &Path) -> anyhow::Result<Self> {
        let mut file = BufWriter::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        );
        writeln!(file, "time_s,replicas,rps,judged_requests,slow_requests")?;
        Ok(Self(Ok(file)))
    }

    /// The first error is kept for [`Self::finish`].
    pub(super) fn add(&mut self, second: &Second<'_>) {
        let Observation { rps, judged_requests, slow_requests, .. } = second.step.observation;
        if let Ok(file) = &mut self.0
            && let Err(error) = writeln!(
                file,
                "{},{},{rps},{judged_requests},{slow_requests}",
                second.start_s, second.replicas
            )
        {
            self.0 = Err(error);
        }
    }

    pub(super) fn finish(self) -> anyhow::Result<()> {
        self.0.and_then(|mut file| file.flush()).context("cannot write the timeline")
    }
}

#[derive(Default)]
pub(super) struct ChartBucket {
    pub(super) start_s: f64,
    pub(super) seconds: f64,
    pub(super) requests: f64,
    pub(super) replica_s: f64,
    pub(super) latency: Sketch,
    pub(super) network_s: f64,
}

pub(super) struct ChartedRun {
    pub(super) bucket_s: f64,
    pub(super) buckets: Vec<ChartBucket>,
}

impl ChartedRun {
    pub(super) fn new(duration_s: f64) -> Self {
        Self { bucket_s: (duration_s / POINTS).ceil().max(1.0), buckets: Vec::new() }
    }

    pub(super) fn add(&mut self, second: &Second<'_>, spec: &ServiceSpec) {
        if second.start_s % self.bucket_s == 0.0 {
            self.buckets.push(ChartBucket {
                start_s: second.start_s,
                network_s: spec.network_s,
                ..ChartBucket::default()
            });
        }
        let (Some(bucket), seen) = (self.buckets.last_mut(), &second.step.observation) else {
            return;
        };
        bucket.seconds += 1.0;
        bucket.requests += seen.rps;
        bucket.replica_s += f64::from(seen.replicas.total());
        bucket.latency.merge(&seen.latency);
        bucket.latency.record_many(spec.timeout_s, seen.failed_rps as u32);
    }
}
