//! Which histograms time which workloads.

use std::collections::BTreeSet;

use anyhow::Context;
use prometheus::{Convention, HistogramVolume, NO_BUCKETS, Series, Workload, choose_histogram};
use regex::Regex;

use super::{ClusterReader, inventory::ListedWorkload};
use crate::{finding::LeftOut, history::NamedSeries};

const MAX_NAMED_STRAYS: usize = 20;

pub(crate) struct Discovered<'a> {
    pub(crate) workload: ListedWorkload,
    /// In the table's order, and not empty.
    sightings: Vec<Sighting<'a>>,
}

/// One convention's series of one workload.
pub(super) struct Sighting<'a> {
    pub(super) convention: &'a Convention,
    pub(super) first_s: f64,
    pub(super) named_series: Option<NamedSeries>,
    last_request_s: f64,
    /// Sampled rates, added up.
    volume: f64,
}

/// The histogram that a workload is read by.
pub(super) struct ChosenHistogram<'a> {
    pub(super) sighting: &'a Sighting<'a>,
    pub(super) coverage: f64,
    /// The most buckets that it had at once.
    pub(super) series: f64,
}

impl Discovered<'_> {
    pub(super) fn choose(&self, reader: &ClusterReader) -> anyhow::Result<ChosenHistogram<'_>> {
        let mut all = Vec::new();
        for sighting in &self.sightings {
            let buckets =
                reader.in_cluster(sighting.convention.finite_buckets(&self.workload.names));
            let counts = reader.sampled(&format!("count({buckets})"))?;
            let counts = counts.iter().flat_map(|series| &series.points).map(|point| point.1);
            all.push((sighting, counts.fold(0.0, f64::max)));
        }
        // One that stopped while another went on tells of a service that is no more.
        let with_buckets = all.iter().filter(|(_, series)| *series > 0.0);
        let latest_s = with_buckets.map(|(it, _)| it.last_request_s).fold(f64::MIN, f64::max);
        all.retain(|(it, _)| it.last_request_s >= latest_s - reader.sampling_step_s());
        let volumes: Vec<_> = all
            .iter()
            .map(|(it, series)| HistogramVolume {
                requests: it.volume,
                has_finite_buckets: *series > 0.0,
            })
            .collect();
        let choice = choose_histogram(&volumes).context(NO_BUCKETS)?;
        let (sighting, series) = all[choice.index];
        Ok(ChosenHistogram { sighting, coverage: choice.coverage, series })
    }
}

/// Returns the workloads that have a histogram, and what is left out.
pub(crate) fn discover<'a>(
    reader: &ClusterReader,
    conventions: &'a [Convention],
) -> anyhow::Result<(Vec<Discovered<'a>>, Vec<LeftOut>)> {
    let progress = output::progress("Finding services", conventions.len() as u64 + 1);
    let workloads = reader.workloads()?.into_iter();
    let mut all: Vec<_> =
        workloads.map(|workload| Discovered { workload, sightings: Vec::new() }).collect();
    let mut left_out = Vec::new();
    for convention in progress.wrap_iter(conventions.iter()) {
        let labels = convention.workload_labels().collect::<Vec<_>>().join(", ");
        let counts = reader.in_cluster(convention.every_workload("_count"));
        let rates = reader.sampled(&format!("sum by ({labels}) (rate({counts}[10m]))"))?;
        let mut strays: BTreeSet<usize> = (0..rates.len()).collect();
        for found in all.iter_mut().filter(|_| !rates.is_empty()) {
            let own = series_of(&found.workload.names, convention, &rates)?;
            strays.retain(|index| own.binary_search(index).is_err());
            let named_series = named_series(&found.workload.names, convention, &rates, &own)?;
            let points = || own.iter().flat_map(|index| &rates[*index].points);
            found.sightings.extend((!own.is_empty()).then(|| {
                Sighting {
                    convention,
                    named_series,
                    first_s: points().map(|point| point.0).fold(f64::MAX, f64::min),
                    last_request_s: points()
                        .filter(|point| point.1 > 0.0)
                        .map(|point| point.0)
                        .fold(f64::MIN, f64::max),
                    volume: points().map(|point| point.1).sum(),
                }
            }));
        }
        let strays = strays.iter().map(|index| &rates[*index]);
        left_out.extend(unclaimed(reader, convention, strays));
    }
    // Only now, so that their series are not taken for strays.
    let deleted = all.extract_if(.., |found| found.workload.is_deleted);
    left_out.extend(deleted.map(|found| LeftOut {
        service: found.workload.path(),
        reason: "It has been deleted: kube-state-metrics no longer lists it.".to_owned(),
    }));
    let untimed = all.extract_if(.., |found| found.sightings.is_empty());
    left_out.extend(untimed.map(|found| LeftOut {
        service: found.workload.path(),
        reason: "No known latency histogram belongs to it alone. If it has one, name it with --conventions."
            .to_owned(),
    }));
    Ok((all, left_out))
}

/// Ascending indices into `all`.
fn series_of(
    workload: &Workload,
    convention: &Convention,
    all: &[Series],
) -> anyhow::Result<Vec<usize>> {
    let mut own: Vec<usize> = (0..all.len()).collect();
    for (label, pattern) in convention.workload_patterns(workload) {
        if !own.is_empty() {
            let whole = Regex::new(&format!("^(?:{pattern})$"))?;
            own.retain(|index| whole.is_match(all[*index].label(label)));
        }
    }
    Ok(own)
}

/// The busiest of `own`, if the autoscaler would miss it: that knows only the Service with the workload's name.
fn named_series(
    workload: &Workload,
    convention: &Convention,
    all: &[Series],
    own: &[usize],
) -> anyhow::Result<Option<NamedSeries>> {
    let volume = |index: &usize| all[*index].points.iter().map(|point| point.1).sum::<f64>();
    let Some(busiest) = own.iter().max_by(|a, b| volume(a).total_cmp(&volume(b))) else {
        return Ok(None);
    };
    let mut by_name = workload.clone();
    by_name.services = vec![workload.name.clone()];
    let is_missed = series_of(&by_name, convention, &all[*busiest..=*busiest])?.is_empty();
    Ok(is_missed.then(|| NamedSeries {
        metric: convention.histogram().to_owned(),
        labels: all[*busiest].labels.clone(),
        has_others: own.iter().any(|index| index != busiest && volume(index) > 0.0),
    }))
}

/// Series with requests that belong to no listed workload, such as a DaemonSet's.
fn unclaimed<'a>(
    reader: &ClusterReader,
    convention: &Convention,
    strays: impl Iterator<Item = &'a Series>,
) -> Vec<LeftOut> {
    let names: BTreeSet<String> = strays
        .filter(|series| series.points.iter().any(|point| point.1 > 0.0))
        .map(|series| {
            let mut labels: Vec<_> = series.labels.iter().collect();
            labels.sort_by_key(|(label, _)| !label.contains("namespace"));
            labels.iter().map(|label| label.1.as_str()).collect::<Vec<_>>().join("/")
        })
        .map(|name| if name.is_empty() { "series without labels".to_owned() } else { name })
        .filter(|name| reader.covers(name))
        .collect();
    let more = names.len().saturating_sub(MAX_NAMED_STRAYS);
    let named = names.iter().take(MAX_NAMED_STRAYS).map(|name| output::printable(name));
    let reason = format!(
        "Its requests, as {} counts them, belong to no single Deployment or StatefulSet.",
        output::printable(&convention.name)
    );
    let all = named.chain((more > 0).then(|| format!("{more} more")));
    all.map(|service| LeftOut { service, reason: reason.clone() }).collect()
}
