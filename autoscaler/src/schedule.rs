//! Scheduled minimums, which need a calendar and so live outside the controller.

use common::message::ScheduledMinimum;
use jiff::Timestamp;

/// The highest minimum that applies at `unix_s`. A time zone that this host does not know counts
/// as applying, since too many replicas are the lesser harm.
pub(crate) fn minimum_at(schedule: &[ScheduledMinimum], unix_s: f64) -> u32 {
    let applies = |span: &&ScheduledMinimum| {
        let local =
            Timestamp::from_second(unix_s as i64).and_then(|now| now.in_tz(&span.time_zone));
        local.ok().is_none_or(|local| {
            span.applies_at(
                local.weekday().to_monday_one_offset() as u8,
                local.hour() as u16 * 60 + local.minute() as u16,
            )
        })
    };
    schedule.iter().filter(applies).map(|span| span.replicas).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_follow_local_time_through_summer_and_past_midnight() {
        let span = |replicas, weekday, from_hour: u16, to_hour: u16| ScheduledMinimum {
            replicas,
            weekdays: vec![weekday],
            from_minute: from_hour * 60,
            to_minute: to_hour * 60,
            time_zone: "Europe/Vienna".to_owned(),
        };
        let schedule = [span(5, 1, 8, 18), span(3, 7, 22, 2)];
        let at = |time: &str| {
            minimum_at(&schedule, time.parse::<Timestamp>().unwrap().as_second() as f64)
        };
        assert_eq!(
            [at("2026-01-05T06:30Z"), at("2026-01-05T07:00Z"), at("2026-07-06T06:30Z")],
            [0, 5, 5]
        );
        assert_eq!(
            [at("2026-01-04T21:30Z"), at("2026-01-05T00:30Z"), at("2026-01-05T01:00Z")],
            [3, 3, 0]
        );
    }
}
