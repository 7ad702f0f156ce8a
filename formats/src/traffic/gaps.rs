//! Stretches without data, which are not stretches without traffic.

use super::{
    args::Gaps,
    wording::{counted, list, moment},
};

/// A shorter silence is never taken for missing data.
pub(super) const LEAST_GAP_S: f64 = 300.0;
/// A gap is this many times as long as the file's usual pauses.
pub(super) const GAP_TO_PAUSE: f64 = 10.0;
const LEAST_REPORTED_S: f64 = 60.0;
/// More silences of one length than this are the traffic's habit, as with an hourly job.
const MOST_GAPS_ALIKE: usize = 5;
/// At most one request in so many, at either end, may be a stray.
const REQUESTS_PER_STRAY: u64 = 50;
const LEAST_REQUESTS_FOR_STRAYS: u64 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    pub(super) from_s: f64,
    pub(super) length_s: f64,
}

fn described(gaps: &[Gap]) -> String {
    let total = output::span(gaps.iter().map(|gap| gap.length_s).sum());
    match gaps {
        [only] => format!("{total} from {}", moment(only.from_s)),
        _ => {
            let longest = gaps.iter().max_by(|a, b| a.length_s.total_cmp(&b.length_s));
            let longest = longest.map_or(String::new(), |gap| described(&[*gap]));
            format!("{total} in {} stretches, the longest {longest}", gaps.len())
        }
    }
}

pub(super) fn cut_note(gaps: &[Gap]) -> Option<String> {
    (!gaps.is_empty()).then(|| {
        format!(
            "Gap: there is no data for {}. That time is cut out of the run; --gaps keep replays it.",
            described(gaps)
        )
    })
}

/// `filling` says what the run has in their place.
pub(super) fn kept_note(gaps: &[Gap], filling: &str) -> Option<String> {
    (!gaps.is_empty()).then(|| {
        format!(
            "Gap: there is no data for {}. {filling}; if data is missing, give --gaps cut.",
            described(gaps)
        )
    })
}

/// What to cut out of a log, in order, and what to say of it. `seconds` are those with requests, and their counts.
///
/// Without `is_clock_time` the file is a made trace, whose silences are meant.
pub(super) fn in_log(
    seconds: impl Iterator<Item = (i64, u32)> + Clone,
    is_clock_time: bool,
    choice: Option<Gaps>,
) -> (Vec<Gap>, Vec<String>) {
    let silences = || {
        let pairs = seconds.clone().zip(seconds.clone().skip(1));
        pairs.map(|(last, next)| Gap {
            from_s: (last.0 + 1) as f64,
            length_s: (next.0 - last.0 - 1) as f64,
        })
    };
    let usual_s = usual_pause_s(silences().map(|silence| silence.length_s));
    let (first_s, last_s) = core_s(seconds.clone());

    let (mut missing, mut kept, mut before_strays) = (Vec::new(), Vec::new(), Vec::new());
    for silence in silences().filter(|silence| silence.length_s >= LEAST_REPORTED_S) {
        let is_long = silence.length_s >= LEAST_GAP_S;
        let is_unusual = silence.length_s >= GAP_TO_PAUSE * usual_s;
        let is_far_out =
            !(first_s..=last_s).contains(&silence.from_s) && silence.length_s > last_s - first_s;
        match choice {
            Some(Gaps::Keep) if is_long || is_unusual => kept.push(silence),
            _ if is_far_out && (is_long || is_unusual) => before_strays.push(silence),
            Some(Gaps::Cut) if is_long || is_unusual => missing.push(silence),
            None if is_long && is_unusual && is_clock_time => missing.push(silence),
            _ if is_long || is_unusual && is_clock_time => kept.push(silence),
            _ => {}
        }
    }
    let notes = [
        strays_note(seconds, &before_strays, first_s),
        cut_note(&missing),
        kept_note(&kept, "That time is replayed as having no traffic"),
    ];
    // One second more puts a stray into its neighbour's second, so that it adds none to the run.
    missing.extend(before_strays.iter().map(|gap| Gap { length_s: gap.length_s + 1.0, ..*gap }));
    missing.sort_by(|a, b| a.from_s.total_cmp(&b.from_s));
    (missing, notes.into_iter().flatten().collect())
}

/// The longest silence after the few that may be gaps.
fn usual_pause_s(lengths_s: impl Iterator<Item = f64>) -> f64 {
    let (mut longest_s, mut count) = (Vec::new(), 0);
    for length_s in lengths_s {
        longest_s.insert(longest_s.partition_point(|longer_s| *longer_s >= length_s), length_s);
        longest_s.truncate(MOST_GAPS_ALIKE + 1);
        count += 1;
    }
    longest_s.get(MOST_GAPS_ALIKE.min(count / 2)).copied().unwrap_or(0.0)
}

/// The first and last second of all but the requests that may be strays.
fn core_s(seconds: impl Iterator<Item = (i64, u32)> + Clone) -> (f64, f64) {
    let total: u64 = seconds.clone().map(|second| u64::from(second.1)).sum();
    let spare =
        if total < LEAST_REQUESTS_FOR_STRAYS { 0 } else { total.div_ceil(REQUESTS_PER_STRAY) };
    (second_of(seconds.clone(), spare), second_of(seconds, total.saturating_sub(spare + 1)))
}

/// When the request with this index came.
pub(super) fn second_of(mut seconds: impl Iterator<Item = (i64, u32)>, index: u64) -> f64 {
    let mut so_far = 0;
    let found = seconds.find(|second| {
        so_far += u64::from(second.1);
        so_far > index
    });
    found.map_or(0.0, |second| second.0 as f64)
}

fn strays_note(
    seconds: impl Iterator<Item = (i64, u32)>,
    gaps: &[Gap],
    core_from_s: f64,
) -> Option<String> {
    let (early, late) = gaps.split_at(gaps.partition_point(|gap| gap.from_s <= core_from_s));
    let is_stray = |second: &(i64, u32)| {
        early.last().is_some_and(|gap| (second.0 as f64) < gap.from_s)
            || late.first().is_some_and(|gap| second.0 as f64 > gap.from_s)
    };
    let longest_s = gaps.iter().map(|gap| gap.length_s).reduce(f64::max)?;
    let strays: Vec<_> = seconds.filter(is_stray).collect();
    Some(format!(
        "Stray: {} far from the others, by up to {} ({}). The time between is cut out of the run; --gaps keep replays it.",
        counted(strays.iter().map(|second| u64::from(second.1)).sum(), "request"),
        output::span(longest_s),
        list(strays.iter().take(3).map(|second| moment(second.0 as f64))),
    ))
}

/// Moves times earlier by the gaps before them.
pub(super) struct Cuts(Vec<(f64, f64)>);

impl Cuts {
    pub(super) fn new(gaps: &[Gap]) -> Self {
        let mut total_s = 0.0;
        let sums = gaps.iter().map(|gap| {
            total_s += gap.length_s;
            (gap.from_s + gap.length_s / 2.0, total_s)
        });
        Self(sums.collect())
    }

    /// The time that is cut out before this moment.
    pub(super) fn before_s(&self, time_s: f64) -> f64 {
        self.0[..self.0.partition_point(|(middle_s, _)| *middle_s < time_s)]
            .last()
            .map_or(0.0, |cut| cut.1)
    }
}
