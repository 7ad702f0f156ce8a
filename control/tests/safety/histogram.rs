//! A service that is seen only through Prometheus.

use common::{
    Buckets,
    message::{Condition, Sight},
};
use simuscale_control::{HistogramReading, Input, Rejection};

use crate::world::{World, spec};

const INTERVAL_S: u32 = 15;

/// Of ten targets, whose requests take 50 ms.
fn reading(rps: f64) -> HistogramReading {
    HistogramReading {
        interval_s: f64::from(INTERVAL_S),
        succeeded: Buckets::new([(0.025, 0.0), (0.1, rps), (f64::INFINITY, rps)]),
        concurrency: 0.05 * rps,
        targets: 10,
        ..HistogramReading::default()
    }
}

fn give(world: &mut World, reading: HistogramReading) -> Result<(), Rejection> {
    world.controller.handle(world.now_s, &Input::Histogram(Box::new(reading))).map(drop)
}

/// Ten minutes in which no agent reports.
fn scrape(world: &mut World, reading: Option<&HistogramReading>) {
    for _ in 0..600 / INTERVAL_S {
        if let Some(mut reading) = reading.cloned() {
            // A queue forms as the replicas fill up.
            let utilisation = (reading.concurrency / f64::from(world.count())).min(0.99);
            reading.concurrency /= 1.0 - utilisation.powi(world.count() as i32);
            give(world, reading).unwrap();
        }
        world.run_with(INTERVAL_S, Vec::clear);
    }
}

fn settled() -> World {
    let mut world = World::new(spec(), 20, 0.0);
    scrape(&mut world, Some(&reading(150.0)));
    assert!((8..=14).contains(&world.count()), "{:?}", world.counts());
    world.outcomes.clear();
    world
}

#[test]
fn no_requests_scale_in_but_no_readings_do_not() {
    let mut world = settled();
    let before = world.count();
    scrape(&mut world, None);
    assert!(world.counts() == [before] && world.has(Condition::NoData), "{:?}", world.counts());

    scrape(&mut world, Some(&reading(0.0)));
    assert!(world.count() == 2 && !world.has(Condition::NoData), "{:?}", world.counts());
}

#[test]
fn a_reading_that_is_old_or_partial_or_lacks_targets_is_no_reason_to_scale_in() {
    for (doubtful, sight) in [
        (HistogramReading { age_s: 120.0, ..reading(30.0) }, Sight::Blind),
        (HistogramReading { is_partial: true, ..reading(30.0) }, Sight::Partial),
        (HistogramReading { targets: 2, silent_targets: 8, ..reading(30.0) }, Sight::Partial),
    ] {
        let mut world = settled();
        let before = world.count();
        scrape(&mut world, Some(&doubtful));
        assert_eq!(world.counts(), [before], "{doubtful:?}");
        assert_eq!(world.outcomes.last().unwrap().step.observation.sight, sight);
    }
}

#[test]
fn agents_are_believed_before_a_histogram() {
    let mut world = World::settled(100.0);
    give(&mut world, reading(900.0)).unwrap();
    world.run(10);
    let seen = &world.outcomes.last().unwrap().step.observation;
    assert!(seen.coarse.is_none() && (seen.rps - 100.0).abs() < 1.0, "{seen:?}");
}

#[test]
fn a_reading_out_of_range_is_refused() {
    for insane in [
        HistogramReading { concurrency: f64::NAN, ..reading(1.0) },
        HistogramReading { interval_s: 0.0, ..reading(1.0) },
        reading(1e12),
    ] {
        assert_eq!(give(&mut World::new(spec(), 2, 0.0), insane), Err(Rejection::OutOfRange));
    }
}

#[test]
fn a_count_that_keda_relays_is_decided_and_never_written() {
    let mut world = World::new(spec(), 20, 0.0);
    world.platform.is_relayed = true;
    scrape(&mut world, Some(&reading(150.0)));
    assert!(world.writes == 0 && world.counts().last() < Some(&15), "{:?}", world.counts());
}
