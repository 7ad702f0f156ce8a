//! When requests arrive.

use rand::RngExt;
use rand_distr::Exp1;

use crate::{Rng, pool::Request, seeded};

/// Times are seconds from the start, ascending.
#[derive(Clone, Debug, PartialEq)]
pub enum Traffic {
    /// Poisson arrivals: each `(time_s, rps)` holds until the next, the last until `duration_s`.
    Rates { steps: Vec<(f64, f64)>, duration_s: f64 },
    /// Exact arrivals; `service_s` is empty, or has each request's own service time.
    Requests { times_s: Vec<f64>, service_s: Vec<f64> },
    /// How many requests came in each second, at unknown moments within it.
    Counts { per_second: Vec<u32> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub time_s: f64,
    pub service_s: Option<f64>,
}

impl Traffic {
    pub fn steady(rps: f64, duration_s: f64) -> Self {
        Self::Rates { steps: vec![(0.0, rps)], duration_s }
    }

    pub fn duration_s(&self) -> f64 {
        match self {
            Self::Rates { duration_s, .. } => *duration_s,
            Self::Requests { times_s, .. } => {
                times_s.last().map_or(0.0, |last_s| last_s.floor() + 1.0)
            }
            Self::Counts { per_second } => per_second.len() as f64,
        }
    }

    /// The number of requests; for rates, the expected one.
    pub fn expected_requests(&self) -> f64 {
        match self {
            Self::Rates { steps, duration_s } => {
                let ends_s = steps.iter().skip(1).map(|step| step.0).chain([*duration_s]);
                steps
                    .iter()
                    .zip(ends_s)
                    .map(|(step, end_s)| step.1 * (end_s.min(*duration_s) - step.0).max(0.0))
                    .sum()
            }
            Self::Requests { times_s, .. } => times_s.len() as f64,
            Self::Counts { per_second } => per_second.iter().map(|count| f64::from(*count)).sum(),
        }
    }

    /// Arrivals in order, drawn as they are needed. What comes later in the traffic changes no earlier one.
    pub fn arrivals(&self, seed: u64) -> impl Iterator<Item = Arrival> + Send + '_ {
        Arrivals::new(self, seed)
    }

    /// The same arrivals in batches. Each call adds those before a time to a list, with their work if it is known, and else with 0.
    pub fn arrivals_before(&self, seed: u64) -> impl FnMut(f64, &mut Vec<Request>) + '_ {
        let mut arrivals = Arrivals::new(self, seed);
        let mut upcoming = arrivals.next();
        move |end_s, requests| {
            while let Some(arrival) = upcoming.filter(|arrival| arrival.time_s < end_s) {
                requests.push(Request {
                    arrival_s: arrival.time_s,
                    work_s: arrival.service_s.unwrap_or(0.0),
                    tag: 0,
                });
                upcoming = arrivals.rest_of_step(end_s, requests).or_else(|| arrivals.next());
            }
        }
    }

    /// How many of [`Self::arrivals`] each second has.
    pub fn counts_by_second(&self, seed: u64) -> impl Iterator<Item = u32> + '_ {
        let (mut add_before, mut requests) = (self.arrivals_before(seed), Vec::new());
        (0..self.duration_s().ceil() as usize).map(move |second| {
            if let Self::Counts { per_second } = self {
                return per_second[second];
            }
            requests.clear();
            add_before(second as f64 + 1.0, &mut requests);
            requests.len() as u32
        })
    }
}

struct Arrivals<'a> {
    traffic: &'a Traffic,
    rng: Rng,
    index: usize,
    time_s: f64,
    left_in_second: u32,
}

impl<'a> Arrivals<'a> {
    fn new(traffic: &'a Traffic, seed: u64) -> Self {
        Self { traffic, rng: seeded(seed, 0), index: 0, time_s: 0.0, left_in_second: 0 }
    }

    /// What `next` does within one step of rates, in a tight loop. Call it after an arrival. It adds those before
    /// `before_s` to the list, and returns the first that is later, unless the step ends first.
    fn rest_of_step(&mut self, before_s: f64, requests: &mut Vec<Request>) -> Option<Arrival> {
        let Traffic::Rates { steps, duration_s } = self.traffic else { return None };
        let rps = steps.get(self.index)?.1;
        let end_s = steps.get(self.index + 1).map_or(*duration_s, |next| next.0.min(*duration_s));
        let (mut rng, mut time_s, until_s) = (self.rng.clone(), self.time_s, before_s.min(end_s));
        for gap in (&mut rng).sample_iter::<f64, _>(Exp1) {
            time_s += gap / rps;
            if time_s >= until_s {
                break;
            }
            requests.push(Request { arrival_s: time_s, work_s: 0.0, tag: 0 });
        }
        (self.rng, self.time_s) = (rng, time_s.min(end_s));
        self.index += usize::from(time_s >= end_s);
        (time_s < end_s).then_some(Arrival { time_s, service_s: None })
    }
}

impl Iterator for Arrivals<'_> {
    type Item = Arrival;

    #[inline]
    fn next(&mut self) -> Option<Arrival> {
        match self.traffic {
            Traffic::Requests { times_s, service_s } => {
                let arrival = Arrival {
                    time_s: *times_s.get(self.index)?,
                    service_s: service_s.get(self.index).copied(),
                };
                self.index += 1;
                return Some(arrival);
            }
            Traffic::Rates { steps, duration_s } => loop {
                let (start_s, rps) = *steps.get(self.index)?;
                let end_s =
                    steps.get(self.index + 1).map_or(*duration_s, |next| next.0.min(*duration_s));
                self.time_s = self.time_s.max(start_s) + self.rng.sample::<f64, _>(Exp1) / rps;
                if self.time_s < end_s {
                    break;
                }
                (self.time_s, self.index) = (end_s, self.index + 1);
            },
            Traffic::Counts { per_second } => {
                while self.left_in_second == 0 {
                    (self.time_s, self.left_in_second) =
                        (self.index as f64, *per_second.get(self.index)?);
                    self.index += 1;
                }
                self.time_s = next_of_uniform(
                    &mut self.rng,
                    self.time_s,
                    self.index as f64,
                    self.left_in_second,
                );
                self.left_in_second -= 1;
            }
        }
        Some(Arrival { time_s: self.time_s, service_s: None })
    }
}

/// The earliest of `count` moments spread at random from `from_s` to just before `end_s`.
pub(crate) fn next_of_uniform(rng: &mut Rng, from_s: f64, end_s: f64, count: u32) -> f64 {
    let share_left = (-rng.sample::<f64, _>(Exp1) / f64::from(count)).exp();
    (end_s - (end_s - from_s) * share_left).min(end_s.next_down()).max(from_s)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn per_second(traffic: &Traffic) -> Vec<u32> {
        let mut counts = vec![0; traffic.duration_s() as usize];
        let times_s: Vec<f64> = traffic.arrivals(1).map(|arrival| arrival.time_s).collect();
        assert!(times_s.is_sorted());
        times_s.iter().for_each(|time_s| counts[*time_s as usize] += 1);
        counts
    }

    #[test]
    fn batches_are_the_arrivals_one_by_one() {
        let steps = vec![(0.5, 90.0), (1.5, 0.0), (3.0, 400.0), (3.25, 2.0), (7.0, 50.0)];
        for traffic in [
            Traffic::Rates { steps, duration_s: 8.5 },
            Traffic::Counts { per_second: vec![3, 0, 9] },
        ] {
            let (mut add_before, mut requests) = (traffic.arrivals_before(1), Vec::new());
            for end_s in (1..=9).map(f64::from) {
                add_before(end_s, &mut requests);
                let singly = traffic
                    .arrivals(1)
                    .map(|arrival| arrival.time_s)
                    .filter(|time_s| *time_s < end_s);
                assert!(singly.eq(requests.iter().map(|request| request.arrival_s)));
            }
        }
    }

    #[test]
    fn seconds_are_counted_as_their_arrivals_fall() {
        let counts = |traffic: Traffic| traffic.counts_by_second(1).collect::<Vec<_>>();
        assert_eq!(counts(Traffic::Counts { per_second: vec![3, 0, 5] }), [3, 0, 5]);
        assert_eq!(
            counts(Traffic::Requests { times_s: vec![0.0, 0.9, 2.0], service_s: Vec::new() }),
            [2, 0, 1]
        );
        let steps = vec![(0.0, 100.0), (1.5, 0.0), (3.0, 400.0), (3.25, 200.0)];
        let rates = Traffic::Rates { steps, duration_s: 4.5 };
        let in_second = |second| rates.arrivals(1).filter(move |it| it.time_s as u32 == second);
        assert!(
            rates.counts_by_second(1).eq((0..5).map(|second| in_second(second).count() as u32))
        );
    }

    #[test]
    fn counts_are_kept_exactly_and_rates_on_average() {
        assert_eq!(per_second(&Traffic::Counts { per_second: vec![3, 0, 500, 1] }), [3, 0, 500, 1]);
        let counts = per_second(&Traffic::Rates {
            steps: vec![(0.0, 1e4), (1.0, 0.0), (2.0, 2e4)],
            duration_s: 3.0,
        });
        assert!(
            counts[0].abs_diff(10_000) < 400 && counts[1] == 0 && counts[2].abs_diff(20_000) < 600,
            "{counts:?}"
        );
    }
}
