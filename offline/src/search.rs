//! Finds the least count that passes a test, in few tries if a guess is near.

use std::ops::Range;

/// The first step from the guess is this share of it. Each further one is longer.
const FIRST_STEP_SHARE: f64 = 0.015;
const STEP_GROWTH: u32 = 3;

/// Every count above one that passes is taken to pass too. Returns the least with what `test` gave for it.
pub(crate) fn least_that_passes<T>(
    Range { start: mut low, end: mut high }: Range<u32>,
    guess: u32,
    mut test: impl FnMut(u32) -> Option<T>,
) -> Option<(u32, T)> {
    let (mut next, mut step) =
        (guess, (FIRST_STEP_SHARE * f64::from(guess)).ceil().max(1.0) as u32);
    let (mut best, mut has_failed) = (None, false);
    while low < high {
        let count = next.clamp(low, high - 1);
        match test(count) {
            Some(passed) => (high, best) = (count, Some((count, passed))),
            None => (low, has_failed) = (count + 1, true),
        }
        next = match (best.is_some(), has_failed) {
            (true, true) => low.midpoint(high),
            (true, false) => count.saturating_sub(step),
            (false, _) => count.saturating_add(step),
        };
        step = step.saturating_mul(STEP_GROWTH);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(counts: Range<u32>, guess: u32, least: u32) -> (Option<u32>, u32) {
        let mut tries = 0;
        let found = least_that_passes(counts.clone(), guess, |count| {
            assert!(counts.contains(&count));
            tries += 1;
            (count >= least).then_some(())
        });
        (found.map(|found| found.0), tries)
    }

    #[test]
    fn any_guess_finds_the_least_and_a_near_one_finds_it_sooner() {
        for guess in [0, 1, 7, 50, 99, 100, u32::MAX] {
            for least in 0..=110 {
                let (found, tries) = search(2..100, guess, least);
                assert_eq!(found, Some(least.max(2)).filter(|count| *count < 100));
                assert!(tries <= 12, "{guess}, {least}: {tries}");
            }
        }
        assert!(matches!(search(1..10_000, 300, 304), (Some(304), ..=5)));
        assert_eq!(search(5..5, 5, 1), (None, 0));
    }
}
