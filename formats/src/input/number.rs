//! Numbers, units and column names as spreadsheets write them.

use super::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl Unit {
    pub(crate) fn to_seconds(self, value: f64) -> f64 {
        value / [1.0, 1e3, 1e6, 1e9][self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        ["seconds", "milliseconds", "microseconds", "nanoseconds"][self as usize]
    }

    pub(crate) fn from_word(word: &str) -> Option<Self> {
        Some(match word {
            "s" | "sec" | "secs" | "second" | "seconds" => Self::S,
            "ms" | "msec" | "msecs" | "milli" | "millis" | "milliseconds" => Self::Ms,
            "us" | "µs" | "μs" | "usec" | "usecs" | "micros" | "microseconds" => Self::Us,
            "ns" | "nanos" | "nanoseconds" => Self::Ns,
            _ => return None,
        })
    }

    /// Splits a [`field_name`] such as `latency_ms` into its stem and its unit.
    pub(crate) fn split_name(name: &str) -> (&str, Option<Self>) {
        let (stem, last) = name.rsplit_once('_').unwrap_or(("", name));
        Self::from_word(last).map_or((name, None), |unit| (stem, Some(unit)))
    }

    /// Splits a value such as `12.5 ms` into its number and its unit.
    pub(crate) fn split_value(cell: &str) -> (&str, Option<Self>) {
        let number = cell.trim_end_matches(char::is_alphabetic);
        let unit = Self::from_word(&cell[number.len()..].to_lowercase());
        if unit.is_some() { (number.trim_end(), unit) } else { (cell, None) }
    }
}

/// `Time (s)`, `timeS` and `TIME_S` are all `time_s`.
pub(crate) fn field_name(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len() + 2);
    for letter in text.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The decimal mark that a cell proves; `1,234` proves none.
pub(super) fn decimal_mark(cell: &str) -> Option<char> {
    let digits = Unit::split_value(cell).0.trim_start_matches(['-', '+']);
    if !digits.chars().all(|c| c.is_ascii_digit() || c == '.' || c == ',') {
        return None;
    }
    let (whole, fraction) = digits.rsplit_once(['.', ','])?;
    let mark = digits[whole.len()..].chars().next()?;
    let could_group = fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with('0');
    (!whole.contains(mark) && !could_group).then_some(mark)
}

/// Reads a finite number in a file whose decimal mark is `mark`, as far as that is known.
pub(super) fn parse(cell: &str, mark: Option<char>) -> Result<f64, Fault> {
    let finite = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    if let Some(number) = finite(cell).filter(|_| mark != Some(',')) {
        return Ok(number);
    }
    let text = cell.replace([' ', '\u{a0}', '\u{202f}', '\''], "").replace('−', "-");
    let own_mark = decimal_mark(&text).or(mark);
    let plain = match own_mark {
        Some(',') => text.replace('.', "").replace(',', "."),
        _ => text.replace(',', ""),
    };
    let number = finite(&plain).ok_or(Fault::Skip("has no number where one belongs"))?;
    if own_mark.is_none() && text.matches(',').count() == 1 {
        return Err(Fault::Stop(format!(
            "the comma in {cell:?} could mark decimals or thousands: write numbers as 1234.5"
        )));
    }
    Ok(number)
}
