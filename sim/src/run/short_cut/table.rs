//! The seconds that have been simulated, by ready replicas, arrivals and backlog.
//!
//! A count `n` of requests is placed at `2√n`, where Poisson noise is 1 at any rate.

use std::collections::BTreeMap;

use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};
use twin::Rng;

use super::{
    Backlog, Load,
    engine::{Fate, Sample},
};

/// Replica counts within about this ratio share their samples, whose requests are scaled to match.
const REPLICAS_RATIO: f64 = 1.1;
/// The width of a row of arrivals, and the rows of a region.
const ROW_WIDTH: f64 = 0.7;
const REGION_ROWS: usize = 4;
/// Open requests are alike within this distance, or this share of their position.
const LEAST_TOLERANCE: f64 = 0.4;
const TOLERANCE_SHARE: f64 = 0.02;
/// These two are shares. An age that is small beside a second hardly outlasts it, so an offset is added to it.
const CROWDING_TOLERANCE: f64 = 0.1;
const AGE_TOLERANCE: f64 = 0.05;
const AGE_OFFSET_S: f64 = 0.3;
/// Failing a backlog that is alike in all three, the nearest will do within so many tolerances.
const NEAREST_TOLERANCES: f64 = 3.0;
/// Random draws for a like backlog, before all are searched.
const QUICK_DRAWS: usize = 8;
/// A region that has been met `n` times needs this many times `√n` samples.
const SAMPLES_PER_ROOT: f64 = 3.0;
/// Once the table has so many, a region takes no more than this, which leaves room for those not yet met.
const CROWDED_AT_SAMPLES: usize = 10_000;
const MAX_CROWDED_REGION_SAMPLES: u32 = 500;
/// About 80 MB. A full table takes only a second that is like no other, in place of the least needed of some others.
const MAX_SAMPLES: usize = 40_000;
const EVICTION_CANDIDATES: usize = 16;

pub(super) struct Entry {
    pub(super) sample: Sample,
    pub(super) fate: Fate,
    /// How often it has been replayed in this run, each time counting by its scale.
    pub(super) replays: f64,
    place: Place,
}

#[derive(Default)]
pub(super) struct Table {
    regions: BTreeMap<(u32, usize), Region>,
    pub(super) entries: Vec<Entry>,
    /// The last count of replicas that was placed, its band, and the band's middle ÷ that count.
    banded: (u32, u32, f64),
    /// The entry that is being replayed, and so must stay.
    picked: Option<usize>,
}

#[derive(Default)]
struct Region {
    visits: f64,
    samples: u32,
    rows: [Row; REGION_ROWS],
}

/// Backlogs by ascending open requests, each with the index of its entry.
#[derive(Default)]
struct Row(Vec<(Position, usize)>);

#[derive(Clone, Copy)]
struct Place {
    band: u32,
    row: usize,
    backlog: Position,
}

/// Of a backlog. The last two are logarithms, in units of their tolerances.
#[derive(Clone, Copy)]
struct Position {
    open: f64,
    crowding: f64,
    age: f64,
}

/// About the fewest samples that a run rests on. It has more if its load varies.
pub(super) fn least_samples(duration_s: f64) -> f64 {
    (SAMPLES_PER_ROOT * duration_s.sqrt()).min(CROWDED_AT_SAMPLES as f64)
}

impl Region {
    fn has_room(&self, table_samples: usize) -> bool {
        table_samples < CROWDED_AT_SAMPLES
            || table_samples < MAX_SAMPLES && self.samples < MAX_CROWDED_REGION_SAMPLES
    }
}

impl Place {
    fn region(&self) -> (u32, usize) {
        (self.band, self.row / REGION_ROWS)
    }
}

impl Position {
    fn open_tolerance(&self) -> f64 {
        LEAST_TOLERANCE.max(TOLERANCE_SHARE * self.open)
    }

    /// In tolerances, so those within 1 are alike.
    fn distance(&self, other: &Self) -> f64 {
        ((other.open - self.open).abs() / self.open_tolerance())
            .max((other.crowding - self.crowding).abs())
            .max((other.age - self.age).abs())
    }
}

impl Row {
    /// By their open requests alone.
    fn within(&self, tolerances: f64, of: &Position) -> &[(Position, usize)] {
        let index_of = |open: f64| self.0.partition_point(|each| each.0.open < open);
        let reach = tolerances * of.open_tolerance();
        &self.0[index_of(of.open - reach)..index_of(of.open + reach)]
    }

    fn alike(&self, to: &Position) -> impl Iterator<Item = usize> {
        self.within(1.0, to).iter().filter(|each| to.distance(&each.0) <= 1.0).map(|each| each.1)
    }

    fn pick(&self, wanted: &Position, rng: &mut Rng) -> Option<usize> {
        let candidates = self.within(1.0, wanted);
        let mut drawn = (0..QUICK_DRAWS).map_while(|_| candidates.choose(rng));
        if let Some(found) = drawn.find(|each| wanted.distance(&each.0) <= 1.0) {
            return Some(found.1);
        }
        self.alike(wanted).choose(rng).or_else(|| {
            let near = self.within(NEAREST_TOLERANCES, wanted).iter();
            let by_distance = near.map(|each| (wanted.distance(&each.0), each.1));
            let (distance, index) = by_distance.min_by(|a, b| a.0.total_cmp(&b.0))?;
            (distance <= NEAREST_TOLERANCES).then_some(index)
        })
    }
}

impl Table {
    fn place(&mut self, load: Load, backlog: Backlog) -> Place {
        if load.ready == 0 {
            self.banded = (0, 0, 1.0);
        } else if load.ready != self.banded.0 {
            let steps = f64::from(load.ready).log(REPLICAS_RATIO).round();
            self.banded =
                (load.ready, steps as u32 + 1, REPLICAS_RATIO.powf(steps) / f64::from(load.ready));
        }
        let position = |requests: f64| 2.0 * (self.banded.2 * requests).sqrt();
        Place {
            band: self.banded.1,
            row: (position(load.arrivals.into()) / ROW_WIDTH) as usize,
            backlog: Position {
                open: position(backlog.open),
                crowding: backlog.crowding.ln() / CROWDING_TOLERANCE,
                age: (backlog.mean_age_s + AGE_OFFSET_S).ln() / AGE_TOLERANCE,
            },
        }
    }

    /// Returns the entry that had to make room.
    pub(super) fn add(&mut self, sample: Sample, fate: Fate, rng: &mut Rng) -> Option<Entry> {
        let (place, samples) = (self.place(sample.load, sample.before), self.entries.len());
        let region = self.regions.entry(place.region()).or_default();
        let is_new = region.rows[place.row % REGION_ROWS].alike(&place.backlog).next().is_none();
        if !is_new && !region.has_room(samples) {
            return None;
        }
        let index = if samples < MAX_SAMPLES { samples } else { self.vacate(rng)? };
        let region = self.regions.get_mut(&place.region())?;
        let row = &mut region.rows[place.row % REGION_ROWS].0;
        let rank = row.partition_point(|each| each.0.open < place.backlog.open);
        row.insert(rank, (place.backlog, index));
        region.samples += 1;
        self.entries.push(Entry { sample, fate, replays: 0.0, place });
        (index < samples).then(|| self.entries.swap_remove(index))
    }

    /// Unlists an entry that has others like it, from a region that has many for how often it is met.
    fn vacate(&mut self, rng: &mut Rng) -> Option<usize> {
        let surplus = |index: usize| {
            let place = &self.entries[index].place;
            let region = self.regions.get(&place.region())?;
            let is_spare =
                region.rows[place.row % REGION_ROWS].alike(&place.backlog).nth(1).is_some();
            (is_spare && self.picked != Some(index))
                .then(|| (index, f64::from(region.samples) / region.visits.max(1.0).sqrt()))
        };
        let candidates = (0..EVICTION_CANDIDATES).map(|_| rng.random_range(0..self.entries.len()));
        let (index, _) = candidates.filter_map(surplus).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let place = self.entries[index].place;
        let region = self.regions.get_mut(&place.region())?;
        region.rows[place.row % REGION_ROWS].0.retain(|each| each.1 != index);
        region.samples -= 1;
        Some(index)
    }

    /// Call once for each second. Returns the index of an entry that can stand for it, if enough are known.
    pub(super) fn pick(&mut self, load: Load, backlog: Backlog, rng: &mut Rng) -> Option<usize> {
        self.picked = self.find(load, backlog, rng);
        self.picked
    }

    fn find(&mut self, load: Load, backlog: Backlog, rng: &mut Rng) -> Option<usize> {
        let place = self.place(load, backlog);
        let region = self.regions.entry(place.region()).or_default();
        region.visits += 1.0;
        let is_thin = region.has_room(self.entries.len())
            && f64::from(region.samples)
                < SAMPLES_PER_ROOT * region.visits.sqrt().min(region.visits / 8.0);
        if is_thin {
            return None;
        }
        region.rows[place.row % REGION_ROWS].pick(&place.backlog, rng).or_else(|| {
            [place.row + 1, place.row.saturating_sub(1)].into_iter().find_map(|row| {
                let region = self.regions.get(&(place.band, row / REGION_ROWS))?;
                region.rows[row % REGION_ROWS].pick(&place.backlog, rng)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(load: Load) -> Sample {
        let (seen, latencies) = Default::default();
        Sample {
            load,
            before: Backlog::NONE,
            after: Backlog::NONE,
            seen,
            latencies,
            total_latency_s: 0.0,
        }
    }

    #[test]
    fn a_full_table_makes_room_for_a_new_kind_of_second_and_forgets_no_kind() {
        let (mut table, mut rng) = (Table::default(), twin::seeded(1, 0));
        // These are a region apart.
        let load = |kind: u32| Load { ready: 1, arrivals: (3 * kind).pow(2) };
        for _ in 0..MAX_SAMPLES / 100 {
            for kind in 0..100 {
                assert!(table.add(sample(load(kind)), Fate::default(), &mut rng).is_none());
            }
        }
        assert!(table.pick(load(100), Backlog::NONE, &mut rng).is_none());
        for kind in 100..1_000 {
            assert!(table.add(sample(load(kind)), Fate::default(), &mut rng).is_some());
        }
        assert_eq!(table.entries.len(), MAX_SAMPLES);
        for kind in 0..1_000 {
            let picked = table.pick(load(kind), Backlog::NONE, &mut rng).unwrap();
            assert_eq!(table.entries[picked].sample.load.arrivals, load(kind).arrivals);
        }
    }

    #[test]
    fn a_second_stands_only_for_a_backlog_of_like_age_and_crowding() {
        let (mut table, mut rng) = (Table::default(), twin::seeded(1, 0));
        let load = Load { ready: 10, arrivals: 50 };
        let backlog = |crowding, mean_age_s| Backlog { open: 100.0, crowding, mean_age_s };
        let known = [backlog(10.0, 1.0), backlog(50.0, 1.0), backlog(10.0, 9.0)];
        for before in known.repeat(20) {
            table.add(Sample { before, ..sample(load) }, Fate::default(), &mut rng);
        }
        for wanted in known.repeat(5) {
            let picked = table.pick(load, wanted, &mut rng).unwrap();
            let found = table.entries[picked].sample.before;
            assert_eq!((found.crowding, found.mean_age_s), (wanted.crowding, wanted.mean_age_s));
        }
        assert!(table.pick(load, backlog(50.0, 9.0), &mut rng).is_none());
    }
}
