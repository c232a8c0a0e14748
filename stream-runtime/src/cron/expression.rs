//! Writes a cron expression in one plain form, so that two spellings of the same times behave alike.
//!
//! What it does not know, such as `@daily`, `L` or a mistake, stays as it is for the parser.

use std::collections::BTreeSet;

struct Field {
    unit: &'static str,
    first: u32,
    last: u32,
    /// The names of its values, from `first` on.
    names: &'static [&'static str],
}

const SECOND: Field = Field { unit: "seconds", first: 0, last: 59, names: &[] };
const MINUTE: Field = Field { unit: "minutes", ..SECOND };
const HOUR: Field = Field { unit: "hours", last: 23, ..SECOND };
const DAY: Field = Field { unit: "days", first: 1, last: 31, names: &[] };
const MONTH: Field = Field {
    unit: "months",
    first: 1,
    last: 12,
    names: &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"],
};
const WEEKDAY: Field =
    Field { unit: "weekdays", first: 0, last: 6, names: &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"] };

impl Field {
    fn size(&self) -> u32 {
        self.last - self.first + 1
    }

    fn value(&self, text: &str) -> Option<u32> {
        let named = self.names.iter().position(|name| name.eq_ignore_ascii_case(text));
        let is_valid =
            |value: &u32| (self.first..=self.last).contains(value) || (self.unit == WEEKDAY.unit && *value == 7);
        named.map(|position| self.first + position as u32).or_else(|| text.parse().ok().filter(is_valid))
    }

    /// The values of one item of a list, such as `7`, `22-2` or `*/15`. A range may pass the field's end.
    fn values(&self, item: &str) -> Option<Vec<u32>> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (from, to) = match (range, range.split_once('-')) {
            ("*" | "?", _) => (self.first, self.last),
            ("", _) if step.is_some() => (self.first, self.last),
            (_, Some((from, to))) => (self.value(from)?, self.value(to)?),
            _ => self.value(range).map(|from| (from, if step.is_some() { self.last.max(from) } else { from }))?,
        };
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0))?;
        let to = if to < from { to + self.size() } else { to };
        Some((from..=to).step_by(step).map(|value| self.first + (value - self.first) % self.size()).collect())
    }

    /// The field as a list of single values, and whether that has them all.
    fn listed(&self, text: &str) -> (String, bool) {
        let (mut values, mut others) = (BTreeSet::new(), Vec::new());
        for item in text.split(',') {
            match self.values(item) {
                Some(found) => values.extend(found),
                None => others.push(item.to_owned()),
            }
        }
        let has_all = values.len() as u32 == self.size() && others.is_empty();
        (Vec::from_iter(values.iter().map(u32::to_string).chain(others)).join(","), has_all)
    }

    /// A step starts again with each turn of its field, so one that is longer than the field means no interval.
    fn step_beyond_its_end(&self, text: &str) -> Option<u32> {
        text.split(',').filter_map(|item| item.split_once('/')?.1.parse().ok()).find(|step| *step > self.size())
    }
}

/// An error says what is wrong and what to write.
pub(super) fn plain(expression: &str) -> Result<String, String> {
    let written = Vec::from_iter(expression.split(' '));
    let [second, minute, hour, day, month, weekday] = match written[..] {
        [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday],
        [second, minute, hour, day, month, weekday] => [second, minute, hour, day, month, weekday],
        _ => return Ok(expression.to_owned()),
    };
    let fields = [(SECOND, second), (MINUTE, minute), (HOUR, hour), (DAY, day), (MONTH, month), (WEEKDAY, weekday)];
    for (position, (field, text)) in fields.iter().enumerate() {
        if let Some(step) = field.step_beyond_its_end(text) {
            let advice = advice_for_step(&fields, position, step, written.len() == 6);
            return Err(format!("but a step counts only within {} {}; {advice}", field.size(), field.unit));
        }
    }
    if written.len() == 6 && day == "?" && has_numbers_from_one(weekday) {
        let problem = "whose weekdays are ambiguous: 2 is Monday in Quartz, and Tuesday in crontab";
        return Err(format!("{problem}; write their names, as in MON-FRI"));
    }

    // As in crontab, a day matches if either field has it, unless one of them begins with a star.
    let needs_both = [day, weekday].iter().any(|text| text.starts_with(['*', '?', '+']));
    let [second, minute, (hours, is_every_hour), day, month, weekday] =
        fields.map(|(field, text)| field.listed(text.trim_start_matches('+')));
    // The star makes it an interval, which runs all through a change of daylight saving time. Any other time is a fixed one.
    let hours = if is_every_hour { "*" } else { &hours };
    Ok(format!(
        "{} {} {hours} {} {} {}{}",
        second.0,
        minute.0,
        day.0,
        month.0,
        if needs_both { "+" } else { "" },
        weekday.0
    ))
}

/// Whether a weekday is a number, and none is the 0 that Quartz lacks.
fn has_numbers_from_one(weekdays: &str) -> bool {
    let without_steps = weekdays.split(',').filter_map(|item| item.split(['/', '#']).next());
    let numbers = without_steps
        .flat_map(|range| range.split('-'))
        .filter_map(|day| day.trim_end_matches(['L', 'l']).parse().ok());
    numbers.min().is_some_and(|least: u32| least > 0)
}

/// The same interval as a step of a larger unit, where there is one.
fn advice_for_step(fields: &[(Field, &str); 6], mut position: usize, mut step: u32, has_seconds: bool) -> String {
    let mut texts = fields.each_ref().map(|(_, text)| (*text).to_owned());
    while position < 3 && step > fields[position].0.size() && step.is_multiple_of(fields[position].0.size()) {
        step /= fields[position].0.size();
        (texts[position], texts[position + 1]) = ("0".to_owned(), format!("*/{step}"));
        position += 1;
    }
    match step <= fields[position].0.size() {
        true => format!("write \"{}\"", texts[usize::from(!has_seconds)..].join(" ")),
        false => "list the times, or schedule each next message from the handler".to_owned(),
    }
}
