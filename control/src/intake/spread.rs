//! How gateways have spread one second's requests over the replicas.

use common::message::BackendLoad;

/// The greatest share of the requests that one replica was sent. `loads` are those of all gateways.
///
/// `None` if all are occupied about alike: the others then get few because theirs take long, as they should.
pub(super) fn busiest_share(loads: &mut [BackendLoad]) -> Option<f64> {
    loads.sort_by_key(|load| load.address);
    let totals = loads.chunk_by(|a, b| a.address == b.address).map(|same| {
        let sum = |of: fn(&BackendLoad) -> u32| same.iter().map(of).map(u64::from).sum::<u64>();
        (sum(|load| load.requests), sum(|load| load.outstanding))
    });
    let routed: u64 = totals.clone().map(|total| total.0).sum();
    let (most, its_outstanding) = totals.clone().max()?;
    let idlest = totals.clone().filter(|total| total.0 < most).map(|total| total.1).min();
    let is_occupied_alike = idlest.is_some_and(|least| least > 0 && its_outstanding <= least + 1);
    (routed > 0 && !is_occupied_alike).then(|| most as f64 / routed as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_a_long_request_holds_is_not_passed_over_unfairly() {
        let share = |hot_outstanding, other_outstanding| {
            let load = |port, requests, outstanding| BackendLoad {
                address: ([127, 0, 0, 1], port).into(),
                requests,
                outstanding,
            };
            let hot = load(1, 9, hot_outstanding);
            busiest_share(&mut [hot, load(2, 2, other_outstanding), load(1, 9, 0)])
        };
        assert_eq!([share(0, 1), share(2, 1)], [None, None]);
        assert_eq!([share(1, 0), share(8, 1)], [Some(0.9), Some(0.9)]);
    }
}
