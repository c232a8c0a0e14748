//! A group's figures over time. Nothing here does I/O.

use std::time::{Duration, Instant, SystemTime};

use crate::admin::GroupStatus;
use crate::admin::progress::Reading;
use crate::operate::view::{age, utc};
use crate::support::text::number;

const MAX_POINTS: usize = 240;
const MAX_MARKS: usize = 40;
/// The size of the box that the coordinates are in.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 80.0;

#[derive(Clone, Copy)]
struct Point {
    at: Instant,
    /// Nothing is known about the time between the point before and this one.
    follows_gap: bool,
    /// The entries read a second, the lag, and the age of the oldest unprocessed entry in seconds.
    values: [Option<f64>; 3],
}

/// When it is full, every other point goes, so it covers all the time in bounded room.
#[derive(Clone, Default)]
pub(super) struct History {
    points: Vec<Point>,
    /// `None` after an outage.
    last: Option<(Instant, Reading)>,
}

pub(super) struct Chart {
    pub(super) title: &'static str,
    pub(super) latest: String,
    /// The top of the vertical axis.
    pub(super) most: String,
    /// The ends of the horizontal one.
    pub(super) times: [String; 2],
    /// An SVG path, which is broken wherever the figure is unknown.
    pub(super) path: String,
    /// Strips to point at: each one's left edge, its width, and its time and value.
    pub(super) marks: Vec<(String, String, String)>,
}

impl History {
    pub(super) fn add(&mut self, at: Instant, group: &GroupStatus) {
        let last = self.last.replace((at, group.reading));
        let rate = |(since, earlier): (Instant, _)| {
            Some(group.reading.since(earlier)? as f64 / (at - since).as_secs_f64().max(0.001))
        };
        let oldest = group.oldest_unread.max(group.oldest_pending).unwrap_or_default().as_secs_f64();
        self.push(Point {
            at,
            follows_gap: last.is_none(),
            values: [last.and_then(rate), Some(group.lag as f64), Some(oldest)],
        });
    }

    /// For a poll that has failed.
    pub(super) fn interrupt(&mut self) {
        self.last = None;
    }

    fn push(&mut self, point: Point) {
        self.points.push(point);
        if self.points.len() <= MAX_POINTS {
            return;
        }
        let (step, mut next) = ((point.at - self.points[0].at) / (MAX_POINTS as u32 / 2), self.points[0].at);
        let mut is_in_gap = false;
        self.points.retain_mut(|kept| {
            is_in_gap |= kept.follows_gap;
            let keeps = kept.at >= next || kept.at == point.at;
            if keeps {
                (kept.follows_gap, next) =
                    (std::mem::take(&mut is_in_gap), kept.at + step.max(Duration::from_nanos(1)));
            }
            keeps
        });
    }

    pub(super) fn charts(&self) -> [Chart; 3] {
        [
            self.chart(0, "Entries read a second", |rate| {
                if rate < 100.0 { format!("{rate:.1}") } else { number(rate as u64) }
            }),
            self.chart(1, "Lag", |lag| number(lag as u64)),
            self.chart(2, "Oldest unprocessed entry", |seconds| age(Duration::try_from_secs_f64(seconds).ok())),
        ]
    }

    fn chart(&self, figure: usize, title: &'static str, show: fn(f64) -> String) -> Chart {
        let most = self.points.iter().filter_map(|point| point.values[figure]).fold(0.0, f64::max);
        let ends = [self.points.first(), self.points.last()].map(|point| point.map(|point| point.at));
        let x = |at: Instant| match ends {
            [Some(first), Some(last)] if first < last => WIDTH * (at - first).div_duration_f64(last - first),
            _ => WIDTH,
        };
        let (mut path, mut is_drawing) = (String::new(), false);
        for point in &self.points {
            let was_drawing = std::mem::replace(&mut is_drawing, point.values[figure].is_some());
            let Some(value) = point.values[figure] else { continue };
            let place =
                format!("{:.1},{:.1}", x(point.at), (HEIGHT - 2.0) * (1.0 - value / most.max(f64::MIN_POSITIVE)) + 1.0);
            // A line of no length shows as a dot.
            path += &if was_drawing && !point.follows_gap { format!("L{place}") } else { format!("M{place}h0") };
        }
        let value_of = |point: &Point| point.values[figure].map_or("unknown".to_owned(), show);
        let width = WIDTH / self.points.len().clamp(1, MAX_MARKS) as f64;
        let mark = |point: &Point| {
            let label = format!("{}: {}", time_of_day(point.at), value_of(point));
            (format!("{:.1}", (x(point.at) - width / 2.0).clamp(0.0, WIDTH - width)), format!("{width:.1}"), label)
        };
        Chart {
            title,
            latest: self.points.last().filter(|_| self.last.is_some()).map_or("unknown".to_owned(), value_of),
            most: show(most),
            times: ends.map(|at| at.map(time_of_day).unwrap_or_default()),
            path,
            marks: self.points.iter().step_by(self.points.len().div_ceil(MAX_MARKS).max(1)).map(mark).collect(),
        }
    }
}

/// Such as `03:00:00 UTC`, with the date before it if that was more than half a day ago.
fn time_of_day(at: Instant) -> String {
    let time = utc(SystemTime::now().checked_sub(at.elapsed())).replace('T', " ").replace('Z', " UTC");
    let is_recent = at.elapsed() < Duration::from_secs(12 * 3600);
    time.split_once(' ').filter(|_| is_recent).map_or(&*time, |(_, of_day)| of_day).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_reaches_back_to_the_start_and_draws_no_line_through_an_outage() {
        let (start, mut history) = (Instant::now(), History::default());
        for n in 0..=17_280 {
            match n {
                5001 | 9000..=9100 => history.interrupt(),
                lag => history.add(start + Duration::from_secs(5 * n), &GroupStatus { lag, ..GroupStatus::default() }),
            }
        }
        let [_, lag, _] = history.charts();
        assert!((MAX_POINTS / 4..=MAX_POINTS).contains(&history.points.len()) && history.points[0].at == start);
        assert_eq!((&*lag.latest, &*lag.most, lag.path.matches('M').count()), ("17,280", "17,280", 3));
    }
}
