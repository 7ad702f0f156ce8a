//! CPU and memory figures, read exactly and rounded up as Kubernetes rounds them.

use anyhow::{Context, Result, ensure};

use crate::model::MIB;

/// With these limits, sums over every pod or node stay within 63 bits.
const MAX_MILLICORES: u128 = 1_000_000_000;
const MAX_BYTES: u128 = 1 << 48;

pub fn millicores(figure: &str) -> Result<u64> {
    let amount = kubernetes(figure, 1000)
        .with_context(|| format!("{figure:?} is not a CPU quantity such as 2, 0.5 or 250m"))?;
    ensure!(amount <= MAX_MILLICORES, "{figure:?} is more than the limit of a million cores");
    Ok(amount as u64)
}

pub fn bytes(figure: &str) -> Result<u64> {
    checked_bytes(figure, kubernetes(figure, 1))
}

/// A node file's memory: a bare figure is MB, and `4 GB` or `4GiB` read as `4G` or `4Gi`.
pub(crate) fn node_bytes(figure: &str) -> Result<u64> {
    let (number, unit) = split_unit(figure);
    let unit = unit.to_ascii_lowercase();
    let (prefix, base) = match unit.trim_end_matches('b').strip_suffix('i') {
        Some(prefix) => (prefix, 1024),
        None if unit.is_empty() => ("m", 1000),
        None => (unit.trim_end_matches('b'), 1000),
    };
    checked_bytes(figure, unit_size(prefix, base).and_then(|size| scaled(number, size, 0)))
}

/// Docker's sizes, where every unit is binary: `128M`, `1gb`, `512MiB`.
pub(crate) fn docker_bytes(figure: &str) -> Result<u64> {
    let (number, unit) = split_unit(figure);
    let size = unit_size(unit.to_ascii_lowercase().trim_end_matches(['b', 'i']), 1024);
    checked_bytes(figure, size.and_then(|size| scaled(number, size, 0)))
}

pub(crate) fn show_cpu(millicores: u64) -> String {
    format!("{millicores}m")
}

pub(crate) fn show_memory(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(MIB))
}

fn checked_bytes(figure: &str, amount: Option<u128>) -> Result<u64> {
    let amount = amount
        .with_context(|| format!("{figure:?} is not a memory quantity such as 512Mi or 2G"))?;
    ensure!(amount <= MAX_BYTES, "{figure:?} is more than the limit of 256Ti");
    Ok(amount as u64)
}

fn unit_size(prefix: &str, base: u128) -> Option<u128> {
    let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|each| *each == prefix)?;
    Some(base.pow(power as u32))
}

fn split_unit(figure: &str) -> (&str, &str) {
    let figure = figure.trim();
    let number = figure.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (number.trim_end(), &figure[number.len()..])
}

fn kubernetes(figure: &str, per_unit: u128) -> Option<u128> {
    let (number, unit) = split_unit(figure);
    let (size, exponent) = match unit {
        "n" => (1, -9),
        "u" => (1, -6),
        "m" => (1, -3),
        "" | "k" | "M" | "G" | "T" | "P" | "E" => (unit_size(&unit.to_lowercase(), 1000)?, 0),
        "Ki" | "Mi" | "Gi" | "Ti" | "Pi" | "Ei" => (unit_size(&unit[..1].to_lowercase(), 1024)?, 0),
        _ => return None,
    };
    scaled(number, size * per_unit, exponent)
}

/// `number * factor * 10^exponent`, rounded up. Floats would turn 1.1 cores into 1101m.
fn scaled(number: &str, factor: u128, exponent: i32) -> Option<u128> {
    let (decimal, stated) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let amount = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(factor)?;
    let places = i32::from(i16::try_from(fraction.len()).ok()?);
    let exponent = exponent + i32::from(stated.parse::<i16>().ok()?) - places;
    let power = 10u128.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { Some(amount.div_ceil(power)) } else { amount.checked_mul(power) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_exactly() {
        let cpu = [("1.1", 1100), (".5", 500), ("+2.", 2000), ("1e-1", 100), ("100u", 1)];
        for (figure, expected) in cpu {
            assert_eq!(millicores(figure).unwrap(), expected, "{figure}");
        }
        for figure in ["129e6", "129M", "129000000000m", "0.129G", "1.29E8", "129000k"] {
            assert_eq!(bytes(figure).unwrap(), 129_000_000, "{figure}");
        }
        assert_eq!(bytes("1.5Gi").unwrap(), 1536 * MIB);
        assert_eq!(docker_bytes("1.5gb").unwrap(), 1536 * MIB);
        assert_eq!(node_bytes("4 GiB").unwrap(), 4096 * MIB);
        assert_eq!(node_bytes("512").unwrap(), 512_000_000);
    }

    #[test]
    fn nonsense_is_refused() {
        for figure in ["", "Mi", "-1", "1,5", "1e999", "8Ei", "1.2.3", "12 apples", "é"] {
            assert!(bytes(figure).is_err(), "{figure}");
        }
    }
}
