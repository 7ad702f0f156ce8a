//! The seconds that have been simulated, by ready replicas, arrivals and open requests.
//!
//! A count `n` of requests is placed at `2√n`, where Poisson noise is 1 at any rate.

use std::collections::BTreeMap;

use rand::RngExt;
use twin::Rng;

use super::{
    Load,
    engine::{Fate, Sample},
};

/// Replica counts within about this ratio share their samples, whose requests are scaled to match.
const REPLICAS_RATIO: f64 = 1.1;
/// The width of a row of arrivals, and the rows of a region.
const ROW_WIDTH: f64 = 0.7;
const REGION_ROWS: usize = 4;
/// Open requests are alike within this distance, or this share of their position. Failing any, the nearest
/// will do within so many times that.
const LEAST_TOLERANCE: f64 = 0.4;
const TOLERANCE_SHARE: f64 = 0.02;
const NEAREST_TOLERANCES: f64 = 3.0;
/// A region that has been met `n` times needs this many times `√n` samples.
const SAMPLES_PER_ROOT: f64 = 3.0;
/// Once the table has so many, a region takes no more than this, which leaves room for those not yet met.
const CROWDED_AT_SAMPLES: usize = 10_000;
const MAX_CROWDED_REGION_SAMPLES: u32 = 500;
/// About 80 MB. In a full table, a second that is like no other is always simulated.
const MAX_SAMPLES: usize = 40_000;

pub(super) struct Entry {
    pub(super) sample: Sample,
    pub(super) fate: Fate,
    /// How often it has been replayed in this run, each time counting by its scale.
    pub(super) replays: f64,
}

#[derive(Default)]
pub(super) struct Table {
    regions: BTreeMap<(u32, usize), Region>,
    pub(super) entries: Vec<Entry>,
    /// The last count of replicas that was placed, its band, and the band's middle ÷ that count.
    banded: (u32, u32, f64),
}

#[derive(Default)]
struct Region {
    visits: f64,
    samples: u32,
    rows: [Row; REGION_ROWS],
}

/// The positions of the open requests, ascending, each with the index of its entry.
#[derive(Default)]
struct Row(Vec<(f64, usize)>);

struct Place {
    band: u32,
    row: usize,
    open: f64,
}

/// About the fewest samples that a run rests on. It has more if its load varies.
pub(super) fn least_samples(duration_s: f64) -> f64 {
    (SAMPLES_PER_ROOT * duration_s.sqrt()).min(CROWDED_AT_SAMPLES as f64)
}

impl Region {
    fn has_room(&self, table_samples: usize) -> bool {
        table_samples < CROWDED_AT_SAMPLES || self.samples < MAX_CROWDED_REGION_SAMPLES
    }
}

impl Place {
    fn tolerance(&self) -> f64 {
        LEAST_TOLERANCE.max(TOLERANCE_SHARE * self.open)
    }
}

impl Row {
    fn alike(&self, place: &Place) -> &[(f64, usize)] {
        let index_of = |position: f64| self.0.partition_point(|each| each.0 < position);
        &self.0[index_of(place.open - place.tolerance())..index_of(place.open + place.tolerance())]
    }

    fn pick(&self, place: &Place, rng: &mut Rng) -> Option<usize> {
        let alike = self.alike(place);
        if !alike.is_empty() {
            return Some(alike[rng.random_range(0..alike.len())].1);
        }
        let distance = |each: &(f64, usize)| (each.0 - place.open).abs();
        let nearest = self.0.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        (distance(nearest) <= NEAREST_TOLERANCES * place.tolerance()).then_some(nearest.1)
    }
}

impl Table {
    fn place(&mut self, load: Load, open: f64) -> Place {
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
            open: position(open),
        }
    }

    pub(super) fn add(&mut self, sample: Sample, fate: Fate) {
        let place = self.place(sample.load, sample.open_before);
        let region = self.regions.entry((place.band, place.row / REGION_ROWS)).or_default();
        let has_room = region.has_room(self.entries.len());
        let row = &mut region.rows[place.row % REGION_ROWS];
        let is_wanted = has_room || row.alike(&place).is_empty();
        if is_wanted && self.entries.len() < MAX_SAMPLES {
            let at = row.0.partition_point(|each| each.0 < place.open);
            row.0.insert(at, (place.open, self.entries.len()));
            region.samples += 1;
            self.entries.push(Entry { sample, fate, replays: 0.0 });
        }
    }

    /// Call once for each second. Returns the index of an entry that can stand for it, if enough are known.
    pub(super) fn pick(&mut self, load: Load, open: f64, rng: &mut Rng) -> Option<usize> {
        let place = self.place(load, open);
        let region = self.regions.entry((place.band, place.row / REGION_ROWS)).or_default();
        region.visits += 1.0;
        let is_thin = region.has_room(self.entries.len())
            && f64::from(region.samples)
                < SAMPLES_PER_ROOT * region.visits.sqrt().min(region.visits / 8.0);
        if is_thin && self.entries.len() < MAX_SAMPLES {
            return None;
        }
        region.rows[place.row % REGION_ROWS].pick(&place, rng).or_else(|| {
            [place.row + 1, place.row.saturating_sub(1)].into_iter().find_map(|row| {
                let region = self.regions.get(&(place.band, row / REGION_ROWS))?;
                region.rows[row % REGION_ROWS].pick(&place, rng)
            })
        })
    }
}
