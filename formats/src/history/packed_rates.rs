//! The load of a minute's seconds in about a byte each, so that a backtest still meets every burst.
//!
//! A second is one LEB128 number: the change in whole requests from the second before, zigzag-encoded,
//! times two. One is added if it does not follow the last by a second, and the step in seconds then comes next.

use anyhow::Context;

/// The clock starts this long before a row's time, so that its first second is a step like any other.
const BEFORE_FIRST_S: f64 = -1.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rate {
    /// From the row's time.
    pub(super) offset_s: f64,
    pub(super) rps: f64,
}

pub(super) fn pack(rates: &[Rate]) -> Vec<u8> {
    let (mut bytes, mut clock_s, mut owed, mut before) = (Vec::new(), BEFORE_FIRST_S, 0.0, 0);
    for rate in rates {
        // Both roundings carry what they leave, so neither the clock nor the total drifts.
        let step_s = (rate.offset_s - clock_s).round().max(0.0);
        let requests = (owed + rate.rps).round() as u32;
        (clock_s, owed) = (clock_s + step_s, owed + rate.rps - f64::from(requests));
        let change = i64::from(requests) - std::mem::replace(&mut before, requests.into());
        let zigzag = ((change << 1) ^ (change >> 63)) as u64;
        push_number(&mut bytes, zigzag << 1 | u64::from(step_s != 1.0));
        if step_s != 1.0 {
            push_number(&mut bytes, step_s as u64);
        }
    }
    bytes
}

/// The rates add up to `rps_sum`: what rounding left is spread over them.
pub(super) fn unpack(bytes: &[u8], rps_sum: f64) -> anyhow::Result<Vec<Rate>> {
    let (mut bytes, mut rates) = (bytes.iter(), Vec::new());
    let (mut offset_s, mut rps) = (BEFORE_FIRST_S, 0.0);
    while bytes.len() > 0 {
        let number = next_number(&mut bytes)?;
        offset_s += if number & 1 == 1 { next_number(&mut bytes)? as f64 } else { 1.0 };
        rps += ((number >> 2) as i64 ^ -((number >> 1 & 1) as i64)) as f64;
        rates.push(Rate { offset_s, rps });
    }
    let rest_rps = (rps_sum - rates.iter().map(|rate| rate.rps).sum::<f64>()) / rates.len() as f64;
    Ok(rates.into_iter().map(|rate| Rate { rps: rate.rps + rest_rps, ..rate }).collect())
}

fn push_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn next_number(bytes: &mut std::slice::Iter<'_, u8>) -> anyhow::Result<u64> {
    let mut number = 0;
    let last = (0..u64::BITS).step_by(7).zip(bytes).find(|(shift, byte)| {
        number |= u64::from(**byte & 0x7f) << shift;
        **byte < 0x80
    });
    last.map(|_| number).context("the rates of a rolled-up minute are damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(pairs: &[(f64, f64)]) -> Vec<Rate> {
        pairs.iter().map(|&(offset_s, rps)| Rate { offset_s, rps }).collect()
    }

    #[test]
    fn bursts_and_gaps_come_back() {
        let given = rates(&[(2.0, 0.0), (3.0, 1e8), (3.0, 7.0), (4.0, 7.0), (59.0, 0.0)]);
        assert_eq!(unpack(&pack(&given), 1e8 + 14.0).unwrap(), given);
    }

    #[test]
    fn a_trickle_is_not_rounded_away() {
        let given = rates(&[(0.0, 0.125), (1.04, 0.125), (1.97, 0.125)]);
        let expected = rates(&[(0.0, 0.125), (1.0, 0.125), (2.0, 0.125)]);
        assert_eq!((pack(&given).len(), unpack(&pack(&given), 0.375).unwrap()), (3, expected));
    }

    #[test]
    fn a_cut_or_endless_number_is_an_error() {
        for damaged in [&[0x80][..], &[0x01], &[0xff; 30]] {
            assert!(unpack(damaged, 0.0).is_err(), "{damaged:?}");
        }
    }
}
