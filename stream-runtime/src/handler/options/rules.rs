//! Which options can work, alone and together. The attribute checks its literals too, but not what `configure` sets.

use std::time::Duration;

use super::{Mode, Options, Rate};
use crate::entry::EntryId;
use crate::store::group::Position;
use crate::store::partitions::MAX_PARTITIONS;

impl Options {
    pub(crate) fn start_position(&self) -> Position {
        self.parse_start().unwrap_or(Some(EntryId::ZERO)).map_or(Position::Latest, Position::After)
    }

    fn parse_start(&self) -> Result<Option<EntryId>, String> {
        match self.start.trim().to_ascii_lowercase().as_str() {
            "beginning" => Ok(Some(EntryId::ZERO)),
            "latest" | "$" => Ok(None),
            id => id
                .parse()
                .map(Some)
                .map_err(|_| format!("`start` is {id:?}; write \"beginning\", \"latest\" or an entry id")),
        }
    }

    #[cfg(feature = "cron")]
    pub(crate) fn parse_cron(&self) -> Result<Option<crate::cron::Cron>, String> {
        let zone = self.zone.as_deref().unwrap_or("UTC");
        self.cron.as_ref().map(|expression| crate::cron::Cron::parse(expression, zone)).transpose()
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        #[cfg(feature = "cron")]
        self.parse_cron()?;
        self.parse_start()?;
        self.check_mode()?;
        self.rate.map_or(Ok(()), Rate::check)?;
        let rules = [
            (!self.stream.is_empty(), "the name of its stream or channel is empty; give one"),
            (
                !self.group.is_empty() || matches!(self.mode, Mode::Channel(_)),
                "the name of its group or cursor is empty; give one",
            ),
            (self.dedupe != Some(Duration::ZERO), "`dedupe` must be above zero"),
            (
                self.inbox_window.is_none_or(|window| window >= Duration::from_secs(1)),
                "`inbox_window` must be at least 1 s",
            ),
            (
                self.partitions.is_none_or(|count| (1..=MAX_PARTITIONS).contains(&count)),
                "`partitions` must be from 1 to 256",
            ),
            (
                self.partitions.is_none() || self.dead_letter.is_none(),
                "each partition has its own dead letters; remove `dead_letter`",
            ),
            (
                cfg!(feature = "cron") || self.cron.is_none(),
                "`cron` needs the feature `cron` of stream-runtime; turn it on",
            ),
            (self.zone.is_none() || self.cron.is_some(), "`zone` is for a `cron`; add one, or remove it"),
            (self.cron.is_none() || self.partitions.is_none(), "a `cron` adds to one stream; remove `partitions`"),
            (self.batch_wait.is_none() || self.batch.is_some(), "`batch_wait` is for a `batch`; add one, or remove it"),
            (self.expire != Some(Duration::ZERO), "`expire` must be above zero"),
            (self.breaker.is_none_or(|count| (1..=100_000).contains(&count)), "`breaker` must be from 1 to 100,000"),
            (self.weight != Some(0), "`weight` must be at least 1"),
            (
                self.weight.is_none() || self.limit.is_some(),
                "`weight` is a share of a `limit`; add one such as `limit = \"smtp\"`, or remove it",
            ),
            (!(self.is_fair && self.ordered), "`fair_by` changes the order of entries; remove it or `order_by`"),
            (!self.is_fair || self.batch.is_none(), "`fair_by` takes one entry at a time; remove it or `batch`"),
            (
                !(self.skip_gaps && self.stop_on_gap),
                "`skip_gaps` goes on at the gaps at which `stop_on_gap` halts; remove one",
            ),
            (self.buffer > 0, "`buffer` must be at least 1"),
            (self.dead_letter.as_deref() != Some(""), "`dead_letter` is empty; name a stream, or leave it out"),
            (self.idle >= Duration::from_millis(100), "`idle` must be at least 100 ms"),
            (self.alert_age.is_none_or(|age| age >= Duration::from_millis(100)), "`alert_age` must be at least 100 ms"),
            (self.timeout != Some(Duration::ZERO), "`timeout` is zero; pass `None` to turn it off"),
            ((1..=100_000).contains(&self.concurrency), "`concurrency` must be from 1 to 100,000"),
            (self.batch.is_none_or(|batch| (1..=100_000).contains(&batch)), "`batch` must be from 1 to 100,000"),
            (self.read_ahead != Some(0), "`read_ahead` must be at least 1"),
            (self.read_ahead_bytes > 0, "`read_ahead_bytes` must be at least 1"),
            (self.sweep_interval != Some(Duration::ZERO), "`sweep_interval` must be above zero"),
            ((1..=10_000).contains(&self.sweep_page_size), "`sweep_page_size` must be from 1 to 10,000"),
            (self.sweep_share > 0.0 && self.sweep_share <= 1.0, "`sweep_share` must be above 0 and at most 1"),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, problem)| Err((*problem).to_owned()))
    }

    /// An option that would be ignored is refused, since whoever set it relies on it.
    fn check_mode(&self) -> Result<(), String> {
        let default = Self::new();
        let (group, noack, cursor, channel) = ("a group", "`noack`", "a cursor", "a channel handler");
        let mode = match self.mode {
            Mode::Group => group,
            Mode::Noack => noack,
            Mode::Cursor => cursor,
            Mode::Channel(_) => channel,
        };
        let options: [(_, _, &[_]); 23] = [
            ("group", !self.group.is_empty(), &[group, noack, cursor]),
            ("start", self.start != default.start, &[group, noack, cursor]),
            ("max_retries", self.max_retries != default.max_retries, &[group, noack, cursor]),
            ("alert_age", self.alert_age.is_some(), &[group, noack, cursor]),
            ("read_ahead", self.read_ahead.is_some(), &[group, noack, cursor]),
            ("retention", self.retention != default.retention, &[group, noack, cursor]),
            ("dead_letter", self.dead_letter.is_some(), &[group, cursor]),
            ("dead_letter_retention", self.dead_letter_retention != default.retention, &[group, cursor]),
            ("dedupe", self.dedupe.is_some(), &[group, cursor]),
            ("cron", self.cron.is_some(), &[group, noack, cursor]),
            ("expire", self.expire.is_some(), &[group, cursor]),
            ("Output", self.has_output, &[group, cursor]),
            ("concurrency", ![1, default.concurrency].contains(&self.concurrency), &[group, noack]),
            ("batch", self.batch.is_some(), &[group, noack]),
            ("partitions", self.partitions.is_some(), &[group, noack]),
            ("order_by", self.ordered, &[group]),
            ("rate", self.rate.is_some(), &[group, noack, cursor]),
            ("limit", self.limit.is_some(), &[group, noack, cursor]),
            ("breaker", self.breaker.is_some(), &[group]),
            ("fair_by", self.is_fair, &[group]),
            ("stop_on_gap", self.stop_on_gap, &[cursor]),
            ("skip_gaps", self.skip_gaps, &[cursor]),
            ("buffer", self.buffer != default.buffer, &[channel]),
        ];
        match options.iter().find(|(_, is_set, modes)| *is_set && !modes.contains(&mode)) {
            Some((name, _, modes)) => {
                Err(format!("`{name}` is for {}, and not for {mode}; remove it", modes.join(" or ")))
            }
            None => Ok(()),
        }
    }
}
