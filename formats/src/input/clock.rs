//! Dates and times of day.

use jiff::{Timestamp, civil, fmt::strtime, tz::Offset};

use super::Fault;

const UNREADABLE: Fault = Fault::Skip("has no readable time");
/// Tried in turn on what is not ISO 8601.
const SPELLINGS: [&str; 9] = [
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d %b %Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
    "%a %b %e %H:%M:%S%.f %Y",
    "%d/%b/%Y %H:%M:%S%.f",
];
const TIMES_OF_DAY: [&str; 4] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p"];

/// Reads one file's timestamps. Those without a zone count as UTC, since only differences matter.
#[derive(Default)]
pub(crate) struct Clock {
    is_day_first: Option<bool>,
    /// The one date such as 01/02/2024 that has been read without knowing its order.
    unsure_date: Option<[i16; 3]>,
}

fn unix_s(local: civil::DateTime, offset: Offset) -> Option<f64> {
    Some(offset.to_timestamp(local).ok()?.as_duration().as_secs_f64())
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    TIMES_OF_DAY.iter().find_map(|spelling| civil::Time::strptime(spelling, text).ok())
}

impl Clock {
    /// Seconds, from a count of seconds, milli-, micro- or nanoseconds since 1970.
    pub(crate) fn from_number(number: f64) -> f64 {
        let per_second = [(1e17, 1e9), (1e14, 1e6), (1e11, 1e3)];
        number / per_second.iter().find(|row| number >= row.0).map_or(1.0, |row| row.1)
    }

    /// Seconds since 1970; for a bare time of day, since midnight.
    pub(crate) fn read(&mut self, text: &str) -> Result<f64, Fault> {
        if let Ok(number) = text.parse::<f64>() {
            return number.is_finite().then(|| Self::from_number(number)).ok_or(UNREADABLE);
        }
        let text = text.trim_end_matches(" UTC");
        let spelled = |spelling: &&str| {
            let parsed = strtime::parse(spelling, text).ok()?;
            unix_s(parsed.to_datetime().ok()?, parsed.offset().unwrap_or(Offset::UTC))
        };
        let iso = || match text.parse::<Timestamp>() {
            Ok(instant) => Some(instant.as_duration().as_secs_f64()),
            Err(_) => unix_s(text.parse().ok()?, Offset::UTC),
        };
        let since_midnight =
            || Some(time_of_day(text)?.duration_since(civil::Time::midnight()).as_secs_f64());
        let is_iso = text.as_bytes().get(4) == Some(&b'-');
        let known = is_iso.then(iso).flatten().or_else(|| SPELLINGS.iter().find_map(spelled));
        known.or_else(since_midnight).map_or_else(|| self.read_numeric_date(text), Ok)
    }

    /// Such as `2024/01/02 10:00:00`, `2.1.2024 10:00` or `1/2/2024 10:00:00 AM`.
    fn read_numeric_date(&mut self, text: &str) -> Result<f64, Fault> {
        let (date, time) = text.split_once(' ').unwrap_or((text, "00:00"));
        let time = time_of_day(time.trim()).ok_or(UNREADABLE)?;
        let parts: Option<Vec<i16>> = date
            .trim_end_matches(',')
            .split(['/', '.', '-'])
            .map(|part| part.parse().ok())
            .collect();
        let parts @ [first, second, third] =
            parts.and_then(|parts| <[i16; 3]>::try_from(parts).ok()).ok_or(UNREADABLE)?;
        let [year, month, day] = if first > 31 {
            parts
        } else {
            let year = if third < 100 { third + 2_000 } else { third };
            let proven = (date.contains('.') || first.max(second) > 12).then_some(second <= 12);
            self.is_day_first = self.is_day_first.or(proven);
            if self.is_day_first.is_none() {
                self.unsure_date.get_or_insert(parts);
            }
            if self.unsure_date.is_some_and(|unsure| unsure != parts) {
                return Err(Fault::Stop(format!(
                    "the dates up to {date:?} could have the day or the month first: write them as 2024-01-31"
                )));
            }
            if self.is_day_first == Some(true) {
                [year, second, first]
            } else {
                [year, first, second]
            }
        };
        let date = || civil::Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok();
        date().and_then(|date| unix_s(date.to_datetime(time), Offset::UTC)).ok_or(UNREADABLE)
    }
}
