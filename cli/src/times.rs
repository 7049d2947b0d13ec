//! Parsing and formatting times and time zones.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};

/// The IANA name of this machine's time zone.
pub(crate) fn system_zone() -> String {
    TimeZone::system().iana_name().unwrap_or("UTC").into()
}

pub(crate) fn parse_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name.trim()).map_err(|_| {
        failure!(
            InvalidArguments,
            "{name:?} is not a time zone. Give an IANA name, such as Europe/Paris or UTC"
        )
        .into()
    })
}

/// Parses a date or a time. One without an offset is in `zone`.
pub(crate) fn parse_absolute(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    let local = || {
        Some(
            text.trim()
                .parse::<civil::DateTime>()
                .ok()?
                .to_zoned_datetime(zone.clone())
                .ok()?
                .timestamp(),
        )
    };
    let zoned = || text.trim().parse::<ZonedDateTime>().ok().map(|zoned| zoned.timestamp());
    text.trim().parse().ok().or_else(zoned).or_else(local).ok_or_else(|| {
        let day =
            (Timestamp::now() + SignedDuration::from_hours(24)).strftime("%Y-%m-%d").to_string();
        failure!(
            InvalidArguments,
            "{text:?} is not a time. Write one as '{day} 09:00' or {day}T09:00:00Z"
        )
        .into()
    })
}

/// Parses a time, or a duration from now such as `in 2h`. A duration is in the future if `sign` is
/// 1, and in the past if it is -1.
pub(crate) fn parse(text: &str, zone: &TimeZone, sign: i32) -> Result<Timestamp> {
    let span =
        text.trim().trim_start_matches("in ").trim_start_matches('+').trim_end_matches(" ago");
    let seconds = crate::input::parse_seconds(span)
        .ok()
        .filter(|_| span.contains(char::is_alphabetic))
        .and_then(|seconds| i32::try_from(seconds).ok());
    match seconds {
        Some(seconds) => Ok(Timestamp::now() + SignedDuration::from_secs(seconds.into()) * sign),
        None => parse_absolute(text, zone),
    }
}

pub(crate) fn format(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone())
        .strftime(if time.as_second() % 60 == 0 { "%a %F %R %Z" } else { "%a %F %T %Z" })
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_an_offset_is_on_the_zones_clocks() {
        let paris = parse_zone(" europe/paris ").unwrap();
        for text in [
            "2030-07-01 09:00",
            "2030-07-01t07:00:00z",
            "2030-07-01T03:00-04:00",
            "2030-07-01T16:00[Asia/Tokyo]",
        ] {
            assert_eq!(
                format(parse(text, &paris, 1).unwrap(), &paris),
                "Mon 2030-07-01 09:00 CEST",
                "{text}"
            );
        }
        assert!(
            parse("in 2h", &paris, 1).unwrap() > Timestamp::now()
                && parse("7d ago", &paris, -1).unwrap() < Timestamp::now()
        );
        assert!(
            ["tomorrow", "2030", "2030-02-30 09:00", "99999999999d"]
                .iter()
                .all(|text| parse(text, &paris, 1).is_err())
        );
    }
}
