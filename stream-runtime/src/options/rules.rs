//! Which options can work together, and what follows from them. The attribute checks its literals too, but not what
//! `configure` sets.

use std::sync::LazyLock;
use std::time::Duration;

use super::retention::Retention;
use super::table::{CHANNEL, CURSOR, GROUP, Mode, Modes, NOACK, Options, ROWS, STREAMS};
use crate::store::{KeyTerms, Position, Terms};
use crate::{EntryId, Exponential, RetryPolicy};

const MODE_NAMES: [(Modes, &str); 4] =
    [(GROUP, "a group"), (NOACK, "`noack`"), (CURSOR, "a cursor"), (CHANNEL, "a channel handler")];

impl Options {
    pub(crate) fn terms(&self) -> Terms {
        let longest = |quiet: Duration| self.debounce_max.unwrap_or(quiet * 10);
        let keys = KeyTerms {
            concurrency: self.key_concurrency,
            rate: self.key_rate,
            has_breaker: self.key_breaker.is_some(),
            debounce: self.debounce.map(|quiet| (self.wait(quiet), longest(quiet))),
            expire: self.expire,
        };
        Terms {
            idle: self.idle,
            has_leases: self.mode != Mode::Noack,
            keeps_order: self.keeps_order(),
            dedupe: self.dedupe.or(self.steps.then_some(Duration::ZERO)),
            keys,
        }
    }

    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        self.key || self.order_by || self.fair_by
    }

    /// Debouncing never runs an entry after a later one of its key, and so needs no more than a key.
    pub(crate) fn keeps_order(&self) -> bool {
        self.order_by && self.debounce.is_none()
    }

    pub(crate) fn takes_turns(&self) -> bool {
        self.has_key() && !self.keeps_order()
    }

    /// The first option that needs a key.
    pub(crate) fn limit_for_keys(&self) -> Option<&'static str> {
        let options = [
            ("key_concurrency", self.key_concurrency.is_some()),
            ("key_rate", self.key_rate.is_some()),
            ("key_breaker", self.key_breaker.is_some()),
            ("debounce", self.debounce.is_some()),
        ];
        options.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(crate) fn policy(&self) -> &dyn RetryPolicy {
        static DEFAULT: LazyLock<Exponential> = LazyLock::new(Exponential::default);
        self.retry.as_deref().unwrap_or(&*DEFAULT)
    }

    pub(crate) fn has_retention(&self) -> bool {
        self.retention != Retention::new()
    }

    /// How long an entry really waits when a policy or a handler asks for this delay.
    pub(crate) fn wait(&self, delay: Duration) -> Duration {
        if self.skips_waits { Duration::ZERO } else { delay }
    }

    /// Whether each run must wait for a rate or a limit.
    pub(crate) fn needs_permits(&self) -> bool {
        self.rate.is_some() || self.limit.is_some() || self.total_concurrency.is_some()
    }

    pub(crate) fn start_position(&self) -> Position {
        self.parse_start().unwrap_or(Some(EntryId::ZERO)).map_or(Position::Latest, Position::After)
    }

    fn parse_start(&self) -> Result<Option<EntryId>, String> {
        match self.start.0.trim().to_ascii_lowercase().as_str() {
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
        self.rate.map_or(Ok(()), |rate| rate.check("rate"))?;
        self.key_rate.map_or(Ok(()), |rate| rate.check("key_rate"))?;
        if let Some(name) = self.limit_for_keys().filter(|_| !self.has_key()) {
            return Err(format!("`{name}` needs a key; name one in the attribute, such as `key = \"tenant\"`"));
        }
        if let Some((name, problem)) = ROWS.iter().find_map(|row| Some((row.name, (row.problem)(self)?))) {
            return Err(format!("`{name}` {problem}"));
        }
        let is_channel = matches!(self.mode, Mode::Channel(_));
        let conflicts = [
            (self.stream.is_empty(), "the name of its stream or channel is empty; give one"),
            (self.group.is_empty() && !is_channel, "the name of its group or cursor is empty; give one"),
            (
                self.partitions.is_some() && self.dead_letter.is_some(),
                "each partition has its own dead letters; remove `dead_letter`",
            ),
            (self.zone.is_some() && self.cron.is_none(), "`zone` is for a `cron`; add one, or remove it"),
            (self.cron.is_some() && self.partitions.is_some(), "a `cron` adds to one stream; remove `partitions`"),
            (self.batch_wait.is_some() && self.batch.is_none(), "`batch_wait` is for a `batch`; add one, or remove it"),
            (
                self.weight.is_some() && self.limit.is_none(),
                "`weight` is a share of a `limit`; add one such as `limit = \"smtp\"`, or remove it",
            ),
            (
                self.debounce_max.is_some() && self.debounce.is_none(),
                "`debounce_max` is for a `debounce`; add one, or remove it",
            ),
            (
                self.debounce_max.is_some_and(|most| Some(most) < self.debounce),
                "`debounce_max` is shorter than `debounce`; raise it",
            ),
            (
                self.debounce.is_some() && self.key_concurrency > Some(1),
                "`debounce` runs one entry of a key at a time; remove `key_concurrency`",
            ),
            (
                self.steps && self.debounce.is_some(),
                "`debounce` would drop an entry halfway through its `Steps`; remove one",
            ),
            (self.fair_by && self.order_by, "`fair_by` changes the order of entries; remove it or `order_by`"),
            (self.fair_by && self.batch.is_some(), "`fair_by` takes one entry at a time; remove it or `batch`"),
            (
                self.skip_gaps && self.stop_on_gap,
                "`skip_gaps` goes on at the gaps at which `stop_on_gap` halts; remove one",
            ),
        ];
        conflicts.iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, problem)| Err((*problem).to_owned()))
    }

    /// An option that would be ignored is refused, since whoever set it relies on it. `noack` alone may be put over the
    /// options for retries.
    fn check_mode(&self) -> Result<(), String> {
        let (default, mode) = (
            Self::new(),
            match self.mode {
                Mode::Group => GROUP,
                Mode::Noack => NOACK,
                Mode::Cursor => CURSOR,
                Mode::Channel(_) => CHANNEL,
            },
        );
        let others = [
            ("group", !self.group.is_empty(), STREAMS),
            ("retry", self.retry.is_some(), STREAMS),
            ("Output", self.output, GROUP | CURSOR),
            ("order_by", self.order_by, GROUP),
            ("fair_by", self.fair_by, GROUP),
            ("key", self.key, GROUP),
            ("Steps", self.steps, GROUP),
            ("concurrency", ![1, default.concurrency].contains(&self.concurrency), GROUP | NOACK),
        ];
        let mut all =
            others.into_iter().chain(ROWS.iter().map(|row| (row.name, (row.differs)(self, &default), row.modes)));
        let Some((name, _, modes)) = all.find(|(_, is_set, modes)| *is_set && modes & mode == 0) else { return Ok(()) };
        let names =
            |modes: Modes| Vec::from_iter(MODE_NAMES.iter().filter(|(bit, _)| modes & bit != 0).map(|(_, name)| *name));
        Err(format!("`{name}` is for {}, and not for {}; remove it", names(modes).join(" or "), names(mode)[0]))
    }
}
