//! Service times from latencies, which also hold the time spent in queues.

use std::{cmp::Reverse, collections::BinaryHeap};

use common::service_time::ServiceTime;

use super::Entry;

/// The fit rests on at least a twentieth of the requests, and at least this many.
const LEAST_QUIET_REQUESTS: usize = 200;
/// No server answers this fast, so the field was not a time in the unit that we took.
const LEAST_MEAN_S: f64 = 2e-5;

/// Fits the requests that found the fewest others open, as those have queued least.
///
/// How many a request finds does not depend on its own work, so picking by that favours no short ones.
/// Either the ignored requests are fitted, or the others.
pub(super) fn service_time(
    by_arrival: &[Entry],
    of_ignored: bool,
) -> Option<(ServiceTime, String)> {
    let (mut ends_us, mut timed) = (BinaryHeap::new(), Vec::new());
    for entry in by_arrival {
        let Some(latency_s) = entry.latency_s else { continue };
        while ends_us
            .peek()
            .is_some_and(|Reverse(end_us)| *end_us <= (entry.arrival_s() * 1e6) as i64)
        {
            ends_us.pop();
        }
        if entry.is_served {
            if (entry.is_ignored == Some(true)) == of_ignored {
                timed.push((ends_us.len(), latency_s));
            }
            ends_us.push(Reverse(((entry.arrival_s() + latency_s) * 1e6) as i64));
        }
    }
    timed.sort_unstable_by_key(|request| request.0);
    let most_open = timed.get((timed.len() / 20).max(LEAST_QUIET_REQUESTS)).or(timed.last())?.0;
    let quiet = &timed[..timed.partition_point(|request| request.0 <= most_open)];

    let mean_s = |requests: &[(usize, f64)]| {
        requests.iter().map(|request| request.1).sum::<f64>() / requests.len() as f64
    };
    let (all_mean_s, quiet_mean_s) = (mean_s(&timed), mean_s(quiet));
    let variance = quiet.iter().map(|request| (request.1 - quiet_mean_s).powi(2)).sum::<f64>()
        / quiet.len() as f64;
    let has_queued = all_mean_s - quiet_mean_s > 2.0 * (variance / quiet.len() as f64).sqrt();
    let (used, origin) = if has_queued {
        let origin = format!(
            "fitted from the {} requests that found the fewest others open; with queueing, the log's mean is {:.1} ms",
            quiet.len(),
            all_mean_s * 1e3
        );
        (quiet, origin)
    } else {
        (
            &timed[..],
            format!(
                "fitted from the log's {} latencies, any queueing in them included",
                timed.len()
            ),
        )
    };
    let model = sim::fit::empirical(used.iter().map(|request| request.1).collect());
    (model.mean_s() >= LEAST_MEAN_S).then_some((model, origin))
}
