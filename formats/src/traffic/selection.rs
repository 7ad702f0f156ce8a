//! Which of a file's rows are the requests of the service that is wanted.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::{
    Entry, Requests,
    wording::{list, quoted},
};
use crate::input::Fault;

const MAX_SERVICES: usize = 10_000;

/// Why a row is not one of the service's requests.
///
/// A file with nothing else is read all the same, as a gateway's log has only outbound calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Aside {
    /// Of several kinds, the lowest is most like a request.
    pub(super) distance: usize,
    pub(super) what: &'static str,
}

/// How well a name answers to `--service`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    Whole,
    /// As `api` is of `shop-api-80`.
    Part,
}

pub(super) fn likeness(name: &str, wanted: &str) -> Option<Likeness> {
    if name.eq_ignore_ascii_case(wanted) {
        return Some(Likeness::Whole);
    }
    let is_set_off = |(start, _): (usize, &str)| {
        !name[..start].ends_with(char::is_alphanumeric)
            && !name[start + wanted.len()..].starts_with(char::is_alphanumeric)
    };
    name.match_indices(wanted).any(is_set_off).then_some(Likeness::Part)
}

/// The lower, the surer that the row is wanted.
type Rank = (Option<Aside>, Likeness);

/// Keeps the rows of the best rank so far, so that one pass over a pipe is enough.
#[derive(Default)]
pub(super) struct Selection {
    wanted: Option<String>,
    best: Option<Rank>,
    requests: Requests,
    /// Every row, by its service, which is empty where the row names none.
    tally: BTreeMap<Option<Aside>, BTreeMap<String, u64>>,
}

/// The chosen requests, and what there is to say of the others.
pub(super) struct Selected {
    pub(super) requests: Requests,
    pub(super) service: Option<String>,
    pub(super) left_out: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl Selection {
    pub(super) fn new(wanted: Option<String>) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tally.is_empty()
    }

    pub(super) fn names_exactly(&self, name: &str) -> bool {
        self.wanted.as_deref() == Some(name)
    }

    pub(super) fn may_want(&self, service: &str) -> bool {
        self.rank(service, None).is_some()
    }

    fn rank(&self, service: &str, aside: Option<Aside>) -> Option<Rank> {
        let wanted = self.wanted.as_ref();
        Some((aside, wanted.map_or(Some(Likeness::Whole), |wanted| likeness(service, wanted))?))
    }

    pub(super) fn add(
        &mut self,
        entry: Entry,
        service: &str,
        aside: Option<Aside>,
    ) -> Result<(), Fault> {
        entry.check()?;
        let rank = self.rank(service, aside);
        if let Some(rank) = rank.filter(|rank| self.best.is_none_or(|best| *rank <= best)) {
            if self.best.replace(rank) != Some(rank) {
                self.requests = Requests::default();
            }
            self.requests.add(entry)?;
        }
        let counts = self.tally.entry(aside).or_default();
        if let Some(count) = counts.get_mut(service) {
            *count += 1;
        } else if counts.len() < MAX_SERVICES {
            counts.insert(service.to_owned(), 1);
        } else {
            let wanted = self.wanted.clone().filter(|_| rank.is_some());
            *counts.entry(wanted.unwrap_or_default()).or_default() += 1;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> anyhow::Result<Selected> {
        let Some(best) = self.best else {
            let Some(wanted) = self.wanted.as_deref().filter(|_| !self.is_empty()) else {
                bail!("it has no requests");
            };
            let named: Vec<_> =
                self.tally.values().flatten().filter(|row| !row.0.is_empty()).collect();
            ensure!(
                !named.is_empty(),
                "it names no services: leave out --service, or give the field that holds them with --service-field"
            );
            bail!(
                "it has no service {}: give --service with one of {}",
                quoted(wanted),
                by_count(named)
            );
        };
        let (chosen, others): (Vec<_>, Vec<_>) =
            self.tally[&best.0].iter().partition(|row| self.rank(row.0, best.0) == Some(best));
        let named: Vec<_> = chosen.into_iter().filter(|row| !row.0.is_empty()).collect();
        let service = (named.len() == 1).then(|| quoted(named[0].0));

        let mut notes = Vec::new();
        if named.len() > 1 {
            let (count, choices) = (named.len(), by_count(named));
            ensure!(
                self.wanted.is_none() || best.1 == Likeness::Whole,
                "--service fits several: give one of {choices}"
            );
            if self.wanted.is_none() {
                notes.push(format!(
                    "It holds {count} services, which are read as one. Pick one with --service: {choices}."
                ));
            }
        }
        notes.extend(best.0.map(|aside| {
            format!("There are only {}, so these are read as the requests.", aside.what)
        }));

        let mut left_out = Vec::new();
        if !others.is_empty() {
            let count: u64 = others.iter().map(|row| row.1).sum();
            left_out.push(format!("requests to other services ({count}: {})", by_count(others)));
        }
        for (aside, counts) in self.tally.iter().filter(|row| *row.0 != best.0) {
            let what = aside.map_or("requests to other services", |aside| aside.what);
            left_out.push(format!("{what} ({})", counts.values().sum::<u64>()));
        }
        Ok(Selected { requests: self.requests, service, left_out, notes })
    }
}

fn by_count(mut services: Vec<(&String, &u64)>) -> String {
    services.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    list(services.into_iter().map(|(name, count)| match name.as_str() {
        "" => format!("no name {count}"),
        name => format!("{} {count}", quoted(name)),
    }))
}
