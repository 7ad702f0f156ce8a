//! What is possible at best, and what stands in the way when no policy keeps the objective.

use common::{
    spec::{MAX_REPLICAS, Policy, ServiceSpec, nearest_rank},
    units::Seconds,
};
use twin::{Arrival, Sampler, Tally, Traffic, seeded};

use crate::{Ignored, Run, Setup};

const DRAWS: usize = 200_000;
/// With the short cut, evenly spread seconds with about this many requests stand for all.
const SAMPLED_REQUESTS: f64 = 5e6;
/// The search for enough replicas ends at this multiple of the maximum.
const MAX_GROWTH: u32 = 1_024;

fn unqueued_s(setup: &Setup, work_s: f64) -> f64 {
    let alone_s = work_s / setup.replica.cores.map_or(1.0, |cores| cores.min(1.0));
    setup.replica.pace.map_or(alone_s, |pace| pace.first_byte_s.min(work_s)) + setup.spec.network_s
}

fn judged_arrivals(
    traffic: &Traffic,
    ignored: Option<&Ignored>,
    seed: u64,
) -> impl Iterator<Item = Arrival> {
    let mut marks = ignored.map_or(&[][..], |ignored| &ignored.marks).iter().cycle();
    traffic.arrivals(seed).filter(move |_| marks.next() != Some(&true))
}

/// The objective's percentile if no request ever waited.
pub fn best_possible_s(setup: &Setup, traffic: &Traffic, ignored: Option<&Ignored>) -> f64 {
    let (sampler, mut rng) = (Sampler::new(&setup.service_time), seeded(setup.seed, 1));
    let own_s =
        judged_arrivals(traffic, ignored, setup.seed).map_while(|arrival| arrival.service_s);
    let mut works_s: Vec<f64> = own_s.collect();
    if works_s.is_empty() {
        works_s.extend((0..DRAWS).map(|_| sampler.draw(&mut rng)));
    }
    unqueued_s(setup, percentile(&mut works_s, setup.spec.objective.percentile))
}

/// `values` is not empty.
fn percentile(values: &mut [f64], percentile: f64) -> f64 {
    let rank = nearest_rank(percentile / 100.0, values.len() as f64) as usize;
    *values.select_nth_unstable_by(rank.min(values.len()) - 1, f64::total_cmp).1
}

/// The least latency that the objective could name. A second with few requests is judged by its slowest,
/// so an objective on seconds needs more than [`best_possible_s`].
fn least_objective_s(setup: &Setup, traffic: &Traffic, ignored: Option<&Ignored>) -> f64 {
    let objective = setup.spec.objective;
    if setup.spec.counts_requests() {
        return best_possible_s(setup, traffic, ignored);
    }
    let (sampler, mut rng) = (Sampler::new(&setup.service_time), seeded(setup.seed, 1));
    let (mut arrivals, mut seconds) =
        (judged_arrivals(traffic, ignored, setup.seed).peekable(), Tally::default());
    while let Some(end_s) = arrivals.peek().map(|first| first.time_s.floor() + 1.0) {
        let in_second = std::iter::from_fn(|| arrivals.next_if(|arrival| arrival.time_s < end_s));
        let mut works_s: Vec<f64> = in_second
            .map(|arrival| arrival.service_s.unwrap_or_else(|| sampler.draw(&mut rng)))
            .collect();
        seconds
            .add_request(unqueued_s(setup, percentile(&mut works_s, objective.percentile)), true);
    }
    seconds.quantile_ms(1.0 - objective.budget) / 1e3
}

/// Says so, and what is possible instead, if the service misses the objective with no queue at all.
pub fn why_no_count_helps(run: &Run<'_>) -> Option<String> {
    let Run { setup, ignored, .. } = *run;
    if let Some((pace, asked_s)) = setup.replica.pace.zip(setup.spec.chunk_gap_s)
        && pace.gap_s > asked_s
    {
        return Some(format!(
            "Even a stream that is alone has chunks {} apart, so no number of replicas keeps them within {}.",
            Seconds((pace.gap_s * 1e3).ceil() / 1e3),
            Seconds(asked_s)
        ));
    }
    if ignored.is_none() && !setup.spec.ignore.is_empty() {
        // The requests that are too slow by themselves are then taken to be the ignored ones.
        return None;
    }
    let sample = run.short_cut.map(|_| {
        let stride = (run.traffic.expected_requests() / SAMPLED_REQUESTS).max(1.0) as usize;
        Traffic::Counts {
            per_second: run.traffic.counts_by_second(setup.seed).step_by(stride).collect(),
        }
    });
    let traffic = sample.as_ref().unwrap_or(run.traffic);
    let (asked_s, least_s) =
        (setup.spec.objective.latency_s, least_objective_s(setup, traffic, ignored));
    (least_s > asked_s).then(|| {
        format!(
            "The service itself is too slow for {}, so no number of replicas helps. Even if no request \
             ever waited, the best objective that it could keep is {}.",
            Seconds(asked_s),
            Seconds((least_s * 1e3).ceil() / 1e3)
        )
    })
}

/// Whether the maximum stands in the way, and how many replicas would keep the objective.
pub fn what_more_replicas_do(run: &Run<'_>) -> String {
    let setup = run.setup;
    let keeps = |count: u32| {
        let spec = ServiceSpec {
            policy: Policy::Fixed(count),
            min_replicas: count,
            max_replicas: count,
            ..setup.spec.clone()
        };
        let setup = Setup { spec, wants_latencies: false, ..setup.clone() };
        Run { setup: &setup, gives_up_beyond: Some(1.0), ..*run }.measure(None).keeps_objective()
    };
    let max = setup.spec.max_replicas;
    if keeps(max) {
        return format!(
            "It can be kept: the maximum of {max} replicas would, if they ran all the time."
        );
    }
    let (mut too_few, limit) = (max, max.saturating_mul(MAX_GROWTH).min(MAX_REPLICAS));
    let mut enough = (2 * max).min(limit);
    while !keeps(enough) {
        if enough == limit {
            return format!(
                "Not even {limit} replicas would keep it, since the service leaves almost no time to wait. \
                 Relax the objective."
            );
        }
        (too_few, enough) = (enough, (2 * enough).min(limit));
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if keeps(middle) { enough = middle } else { too_few = middle }
    }
    format!(
        "The maximum of {max} is the cause: a fixed count of {enough} would keep the objective."
    )
}
