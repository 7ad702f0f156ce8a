//! The time in which a service may have failed without its histogram showing it.

use crate::{estimate::mean, history::Interval};

/// Of the steps since the first with data in which replicas were wanted, the share that has no data,
/// or neither a ready replica nor a failure to show for that.
///
/// `wanted` is the count at each step's end. It is 0 when scaled to zero and unknown while Prometheus
/// is down, and neither is an outage of the service.
pub(super) fn unseen_share(steps: &[Option<Interval>], wanted: &[Option<f64>]) -> f64 {
    let is_due = |ends: &[Option<f64>]| ends.iter().all(|count| count.is_some_and(|it| it > 0.0));
    let is_unseen = |step: &Option<Interval>| {
        step.as_ref().is_none_or(|it| it.ready == [0.0; 2] && it.latencies.failed < 0.5)
    };
    let steps = steps.iter().skip(1).zip(wanted.windows(2)).skip_while(|(step, _)| step.is_none());
    mean(steps.filter(|(_, ends)| is_due(ends)).map(|(step, _)| f64::from(is_unseen(step))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::histogram::Histogram;

    fn step(ready: f64, failed: f64) -> Option<Interval> {
        let latencies = Histogram { failed, ..Histogram::default() };
        Some(Interval { latencies, ready: [ready; 2], ..Interval::default() })
    }

    #[test]
    fn an_outage_is_unseen_unless_its_failures_were_counted() {
        let steps = [None, None, step(2.0, 0.0), None, step(0.0, 0.0), step(0.0, 9.0)];
        assert_eq!(unseen_share(&steps, &[Some(2.0); 6]), 0.5);
    }

    #[test]
    fn sleep_and_a_prometheus_that_was_down_are_no_outage() {
        let steps = [None, step(1.0, 0.0), None, None, step(1.0, 0.0)];
        for away in [Some(0.0), None] {
            assert_eq!(
                unseen_share(&steps, &[Some(1.0), Some(1.0), away, Some(1.0), Some(1.0)]),
                0.0
            );
        }
    }
}
