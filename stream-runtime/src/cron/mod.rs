//! The times of a cron, and which of them is due. It does no I/O and reads no clock. Times are Unix milliseconds.

mod expression;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;

/// Counting the missed times of a very long downtime would hold up the thread.
const MAX_MISSED: usize = 100_000;

/// The payload of a handler that has a `cron`. Needs the feature `cron`.
///
/// ```
/// use stream_runtime::{Tick, stream_handler};
///
/// #[stream_handler(stream = "nightly", group = "reports", cron = "0 3 * * *")]
/// async fn report(tick: Tick) {
///     println!("the report for {:?}", tick.time());
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Tick {
    time: u64,
    missed: u64,
}

impl Tick {
    /// A tick for a unit test.
    pub fn new(time: SystemTime, missed: u64) -> Self {
        Self { time: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64, missed }
    }

    /// The time that it is for, which stays the same however late it runs.
    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.time)).unwrap_or(UNIX_EPOCH)
    }

    /// How many earlier times had no tick because no process was running, up to 100,000.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

pub(crate) struct Cron {
    rule: croner::Cron,
    zone: TimeZone,
    /// The expression and the zone's name, as they are recorded.
    text: (String, String),
}

impl Cron {
    pub(crate) fn parse(expression: &str, zone: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "write five fields such as \"0 3 * * MON-FRI\", six with seconds first, or \"@daily\"";
        let expression = Vec::from_iter(expression.split_whitespace()).join(" ");
        let invalid = |problem: String| format!("`cron` is {expression:?}{problem}");
        let plain = expression::plain(&expression).map_err(|advice| invalid(format!(", {advice}")))?;
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
        let rule = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&plain);
        let rule = rule.map_err(|error| invalid(format!(" ({error}); {EXAMPLE}")))?;
        let found = TimeZoneDatabase::bundled().get(zone.trim());
        let found =
            found.map_err(|_| format!("`zone` is {zone:?}; write a name such as \"Europe/Oslo\" or \"UTC\""))?;
        let cron = Self { rule, text: (expression, found.iana_name().unwrap_or(zone).to_owned()), zone: found };
        match cron.next_after(0) {
            Some(_) => Ok(cron),
            None => Err(format!("`cron` is {:?}, a day that never comes; {EXAMPLE}", cron.text.0)),
        }
    }

    pub(crate) fn text(&self) -> (&str, &str) {
        (&self.text.0, &self.text.1)
    }

    fn at(&self, time: u64) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second((time / 1000) as i64).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    pub(crate) fn next_after(&self, time: u64) -> Option<u64> {
        let next = self.rule.find_next_occurrence(&self.at(time)?, false).ok()?;
        u64::try_from(next.timestamp().as_millisecond()).ok()
    }

    fn last_until(&self, time: u64) -> Option<u64> {
        let last = self.rule.find_previous_occurrence(&self.at(time)?, true).ok()?;
        u64::try_from(last.timestamp().as_millisecond()).ok()
    }

    /// The latest time after `reached` that has come, and how many came before it.
    ///
    /// A time before this process `started` counts only if the cron that was recorded `earlier` has it too. So a new
    /// expression makes up nothing, and a changed one loses no time that both have.
    pub(crate) fn due(&self, reached: u64, now: u64, earlier: Option<&Self>, started: u64) -> Option<(u64, u64)> {
        let times = std::iter::successors(self.last_until(now), |time| self.last_until(time.checked_sub(1)?));
        let is_earlier_too =
            |time: u64| earlier.is_some_and(|it| std::ptr::eq(it, self) || it.last_until(time) == Some(time));
        let times = times.take_while(|time| *time > reached).take(MAX_MISSED + 1);
        let mut owed = times.filter(|time| *time > started || is_earlier_too(*time));
        owed.next().map(|latest| (latest, owed.count() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> u64 {
        format!("2026-{text}:00Z").parse::<Timestamp>().unwrap().as_millisecond() as u64
    }

    fn cron(expression: &str) -> Cron {
        Cron::parse(expression, "UTC").unwrap()
    }

    /// The ticks of a process that looks every minute, in UTC.
    fn ticks(cron: &Cron, from: &str, hours: u64) -> Vec<String> {
        let (started, mut ticks) = (time(from), Vec::new());
        for now in (1..=hours * 60).map(|minute| started + minute * 60_000) {
            let tick = cron.due(now - 60_000, now, Some(cron), started);
            assert_eq!(tick.is_some(), cron.next_after(now - 60_000) == Some(now));
            ticks.extend(
                tick.map(|(time, _)| Timestamp::from_millisecond(time as i64).unwrap().to_string()[5..16].to_owned()),
            );
        }
        ticks
    }

    #[test]
    fn a_fixed_hour_runs_once_through_each_change_of_daylight_saving_time_and_an_interval_all_through() {
        for (zone, expression, from, expected) in [
            ("Europe/Oslo", "30 2 * * *", "03-28T12:00", ["03-29T01:00", "03-30T00:30"]),
            ("Europe/Oslo", "30 2 * * *", "10-24T12:00", ["10-25T00:30", "10-26T01:30"]),
            ("America/New_York", "30 2 * * *", "03-07T12:00", ["03-08T07:00", "03-09T06:30"]),
            ("America/New_York", "30 1 * * *", "10-31T12:00", ["11-01T05:30", "11-02T06:30"]),
        ] {
            assert_eq!(ticks(&Cron::parse(expression, zone).unwrap(), from, 48), expected, "{zone}");
            assert_eq!(ticks(&Cron::parse("*/5 * * * *", zone).unwrap(), from, 48).len(), 48 * 12, "{zone}");
        }
    }

    #[test]
    fn after_downtime_there_is_one_tick_for_the_latest_time() {
        let (hourly, now) = (cron("@hourly"), time("01-01T05:20"));
        assert_eq!(hourly.due(time("01-01T01:00"), now, Some(&hourly), now), Some((time("01-01T05:00"), 3)));
        assert_eq!(hourly.due(time("01-01T05:00"), now, Some(&hourly), now), None);
    }

    #[test]
    fn a_new_expression_makes_up_only_the_times_that_the_old_one_has_too() {
        let (new, reached, now) = (cron("*/20 * * * *"), time("01-01T01:00"), time("01-01T03:50"));
        assert_eq!(new.due(reached, now, None, now), None);
        assert_eq!(new.due(reached, now, Some(&cron("*/30 * * * *")), now), Some((time("01-01T03:00"), 1)));
        assert_eq!(new.due(reached, now, Some(&cron("@daily")), time("01-01T03:30")), Some((time("01-01T03:40"), 0)));
    }

    #[test]
    fn an_expression_goes_by_what_it_means_and_not_by_its_spelling() {
        for spellings in [
            ["0 0 * * * ?", "0 0 0/1 * * ?", "0 0-23 * * *"],
            ["0,15,30,45 2 * * *", "*/15 2 * * *", "0 0/15 2 ? * *"],
            ["0,30 1 * * *", "*/30 1 * * *", "0-59/30 1 * * *"],
            ["0 9 * * MON", "0 9 */1 * MON", "0 0 9 ? * mon"],
            ["0 0,1,2,22,23 * * *", "0 22-2 * * *", "0 22-23,0-2 * * *"],
            ["0 3 * * 0,1,5,6", "0 3 * * FRI-MON", "0 3 * * 5-7,1"],
            ["0 3 * 11,12,1,2,3 *", "0 3 * NOV-MAR *", "0 3 * 11-3 0-7"],
        ] {
            for from in ["03-07T12:00", "10-31T12:00"] {
                let ticks = spellings.map(|it| ticks(&Cron::parse(it, "America/New_York").unwrap(), from, 60));
                assert!(ticks.iter().all(|it| *it == ticks[0] && !it.is_empty()), "{spellings:?}: {ticks:?}");
            }
        }
        let in_new_york = |expression, from| ticks(&Cron::parse(expression, "America/New_York").unwrap(), from, 3);
        assert_eq!(in_new_york("0 0 0/1 * * ?", "11-01T04:30"), ["11-01T05:00", "11-01T06:00", "11-01T07:00"]);
        assert_eq!(in_new_york("*/15 2 * * *", "03-08T06:00"), ["03-08T07:00"]);
    }

    #[test]
    fn a_day_and_a_weekday_combine_as_in_crontab() {
        let days = |expression| {
            Vec::from_iter(ticks(&cron(expression), "01-01T00:00", 24 * 14).iter().map(|it| it[3..5].to_owned()))
        };
        assert_eq!([days("0 9 2 * MON"), days("0 9 */2 * MON")], [vec!["02", "05", "12"], vec!["05"]]);
    }

    #[test]
    fn it_takes_what_people_write() {
        for (expression, first) in [
            ("@daily", "01-02T00:00"),
            (" 0  3 * * MON-FRI ", "01-01T03:00"),
            ("0 3 * * mon", "01-05T03:00"),
            ("*/15 * * * *", "01-01T00:15"),
            ("0/15 * * * *", "01-01T00:15"),
            ("0 0 * * 0", "01-04T00:00"),
            ("0 0 * * 7", "01-04T00:00"),
            ("0 30 4 ? feb *", "02-01T04:30"),
            ("*/60 * * * *", "01-01T01:00"),
            ("0 0 L * *", "01-31T00:00"),
            ("0 0 0 ? * FRI#2", "01-09T00:00"),
            ("0 0 3 * * 2-6", "01-01T03:00"),
        ] {
            assert_eq!(cron(expression).next_after(time("01-01T00:00")), Some(time(first)), "{expression}");
        }
        assert_eq!(Cron::parse("@daily", " europe/oslo").unwrap().text().1, "Europe/Oslo");
        for (expression, zone, advice) in [
            ("0 3 * *", "UTC", "0 3 * * MON-FRI"),
            ("61 * * * *", "UTC", "0 3 * * MON-FRI"),
            ("0 0 30 2 *", "UTC", "never comes"),
            ("@daily", "Oslo", "Europe/Oslo"),
            ("*/120 * * * *", "UTC", "write \"0 */2 * * *\""),
            ("0/300 * * * * ?", "UTC", "write \"0 */5 * * * ?\""),
            ("*/90 * * * *", "UTC", "list the times"),
            ("0 0 3 ? * 2-6", "UTC", "MON-FRI"),
            ("0 0 3 ? * 6#3", "UTC", "Quartz"),
        ] {
            assert!(Cron::parse(expression, zone).is_err_and(|problem| problem.contains(advice)), "{expression}");
        }
    }
}
