//! A routine's schedule: its cron expressions and one-off times, in its time zone.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::{AtField, Invalid};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const PRESETS: [(&str, &str); 8] = [
    ("hourly", "0 * * * *"),
    ("daily", "0 0 * * *"),
    ("midnight", "0 0 * * *"),
    ("weekdays", "0 0 * * 1-5"),
    ("weekly", "0 0 * * 0"),
    ("monthly", "0 0 1 * *"),
    ("yearly", "0 0 1 1 *"),
    ("annually", "0 0 1 1 *"),
];

/// The times at which a routine is due.
pub(crate) struct Schedule {
    crons: Vec<Cron>,
    zone: TimeZone,
    once: Vec<Timestamp>,
}

impl Schedule {
    /// Parses the schedule in a routine's settings.
    pub(crate) fn of(spec: &RoutineSpec) -> Result<Self, Invalid> {
        let zone = TimeZone::get(spec.timezone.trim())
            .ok()
            .filter(|zone| zone.iana_name().is_some())
            .ok_or_else(|| {
                Invalid::new(format!(
                    "{:?} is not a time zone. Give an IANA name, such as Europe/Paris or UTC",
                    spec.timezone
                ))
                .at("timezone")
            })?;
        // With this rule, a job at a fixed time of day runs exactly once when daylight saving
        // skips or repeats its hour.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parse = |text: &String| {
            let word = text.trim().trim_start_matches('@').to_lowercase();
            let fields = PRESETS
                .iter()
                .find(|(name, _)| *name == word)
                .map_or(text.as_str(), |(_, fields)| fields);
            let invalid = |why: &dyn std::fmt::Display| {
                Invalid::new(format!(
                    "{text:?} is not a schedule: {}. Give minute, hour, day, month and weekday, \
                     such as '30 9 * * 1-5', or one of @hourly, @daily, @weekdays, @weekly and \
                     @monthly",
                    why.to_string().trim_end_matches('.')
                ))
            };
            let cron = parser.parse(fields).map_err(|error| invalid(&error))?;
            let first = cron.find_next_occurrence(
                &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
                false,
            );
            first.map(|_| cron).map_err(|_| invalid(&"it would never be due"))
        };
        Ok(Self {
            crons: spec
                .cron
                .iter()
                .enumerate()
                .map(|(index, text)| parse(text).at(format_args!("cron[{index}]")))
                .collect::<Result<_, _>>()?,
            zone,
            once: spec.at.clone(),
        })
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or_default()
    }

    /// Returns the first due time that is later than `time`.
    pub(crate) fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let local =
            Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        let recurring =
            self.crons.iter().filter_map(|cron| cron.find_next_occurrence(&local, false).ok());
        recurring
            .map(|next| next.timestamp())
            .chain(self.once.iter().copied().filter(|once| *once > time))
            .min()
    }

    /// Returns every due time that is later than `after`, in order.
    pub(crate) fn times(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(after), |time| self.after(*time))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use jiff::civil::{Date, date};
    use jiff::{SignedDuration, ToSpan};

    use super::*;

    fn schedule(cron: &str, zone: &str) -> Result<Schedule, Invalid> {
        Schedule::of(&RoutineSpec {
            cron: vec![cron.into()],
            timezone: zone.into(),
            ..Default::default()
        })
    }

    #[test]
    fn a_daily_time_runs_once_on_the_days_that_the_clocks_change() {
        for (cron, after, expected) in [
            ("30 21 * * *", "2027-03-13T12:00Z", "13 21:30 PST, 14 21:30 PDT, 15 21:30 PDT"),
            ("30 21 * * *", "2027-11-06T12:00Z", "06 21:30 PDT, 07 21:30 PST, 08 21:30 PST"),
            ("30 2 * * *", "2027-03-13T00:00Z", "13 02:30 PST, 14 03:00 PDT, 15 02:30 PDT"),
            ("30 2 * * *", "2027-11-06T00:00Z", "06 02:30 PDT, 07 02:30 PST, 08 02:30 PST"),
            ("30 1 * * *", "2027-03-13T00:00Z", "13 01:30 PST, 14 01:30 PST, 15 01:30 PDT"),
            ("30 1 * * *", "2027-11-06T00:00Z", "06 01:30 PDT, 07 01:30 PDT, 08 01:30 PST"),
            ("30 1 * * *", "2027-11-07T09:10Z", "08 01:30 PST, 09 01:30 PST, 10 01:30 PST"),
            ("30 1,13 * * *", "2027-11-07T00:00Z", "07 01:30 PDT, 07 13:30 PST, 08 01:30 PST"),
            (" Hourly ", "2027-11-07T07:30Z", "07 01:00 PDT, 07 01:00 PST, 07 02:00 PST"),
        ] {
            let schedule = schedule(cron, "america/los_angeles").unwrap();
            let local = |time: Timestamp| {
                time.to_zoned_datetime(schedule.zone.clone()).strftime("%d %H:%M %Z").to_string()
            };
            let times: Vec<_> = schedule.times(after.parse().unwrap()).take(3).map(local).collect();
            assert_eq!(times.join(", "), expected, "{cron}");
        }
    }

    #[test]
    fn a_mistake_is_refused_with_an_example() {
        for cron in [
            "",
            "61 * * * *",
            "* * * *",
            "0 0 0 * * *",
            "0 0 30 2 *",
            "@reboot",
            "*/0 * * * *",
            "é",
        ] {
            assert!(
                schedule(cron, "UTC")
                    .is_err_and(|error| error.to_string().contains("30 9 * * 1-5")),
                "{cron}"
            );
        }
        for zone in ["Mars/Olympus", "", "../etc/passwd", "Etc/Unknown"] {
            assert!(
                schedule("@daily", zone)
                    .is_err_and(|error| error.to_string().contains("Europe/Paris")),
                "{zone}"
            );
        }
    }

    /// The clock wakes up to a minute after the earliest time, as a server's may. The calendar is
    /// the oracle.
    #[test]
    fn ten_thousand_routines_run_for_a_year_with_none_missed_or_doubled() {
        const ZONES: [&str; 6] = [
            "UTC",
            "America/Los_Angeles",
            "Europe/London",
            "Australia/Lord_Howe",
            "Asia/Kathmandu",
            "America/Santiago",
        ];
        let year: Vec<Date> = date(2027, 1, 1).series(1.day()).take(365).collect();
        let mut random = fastrand::Rng::with_seed(7);
        let mut routines = Vec::new();
        for number in 0..10_000 {
            let (minute, hour, weekday, day) =
                (random.u8(..60), random.u8(..24), random.i8(0..7), random.i8(1..=31));
            let (days, is_chosen): (_, &dyn Fn(&&Date) -> bool) = match number % 20 {
                0 => ("* * *".to_owned(), &|_| true),
                1..10 => (format!("* * {weekday}"), &|date| {
                    date.weekday().to_sunday_zero_offset() == weekday
                }),
                _ => (format!("{day} * *"), &|date| date.day() == day),
            };
            let schedule =
                schedule(&format!("{minute} {hour} {days}"), ZONES[random.usize(..6)]).unwrap();
            routines.push((
                schedule,
                year.iter().filter(is_chosen).copied().collect::<Vec<_>>().into_iter(),
            ));
        }
        let midnight = |date: Date, schedule: &Schedule| {
            date.to_zoned_datetime(schedule.zone.clone()).unwrap().timestamp()
        };
        let first = |(at, (schedule, _)): (usize, &(Schedule, _))| {
            (
                schedule.after(midnight(year[0], schedule) - SignedDuration::from_secs(1)).unwrap(),
                at,
            )
        };
        let (mut due, mut now): (BTreeSet<_>, _) =
            (routines.iter().enumerate().map(first).collect(), Timestamp::MIN);
        while let Some((time, at)) = due.pop_first() {
            let (schedule, expected) = &mut routines[at];
            let day = time.to_zoned_datetime(schedule.zone.clone()).date();
            if day.year() == 2027 {
                assert_eq!(expected.next(), Some(day), "{}", schedule.crons[0].as_str());
                now = now.max(time + SignedDuration::from_millis(random.i64(0..60_000)));
                due.insert((schedule.after(now).unwrap(), at));
            }
        }
        assert!(routines.iter().all(|(_, expected)| expected.len() == 0));
    }
}
