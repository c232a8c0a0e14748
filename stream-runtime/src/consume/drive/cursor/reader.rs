//! Reads on from the position, for as long as this process owns the cursor.
//!
//! Each read starts at the entry that ran last. Trimming takes the oldest entries first, so while that entry is there,
//! nothing after it is missing. The exception is `XTRIM ... ACKED`, so Redis is also asked about holes before each page.

use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::checkpointer::End;
use super::runner::Runner;
use crate::consume::drive::outage::until_ok;
use crate::store::{GapSearch, Reader, ReplyLimit, Source, StoreError};
use crate::{Entry, EntryId, EventKind, HandlerState};

const PAGE: usize = 1024;

enum Break {
    End(End),
    Failed(StoreError),
}

impl From<End> for Break {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

impl From<StoreError> for Break {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

pub(super) async fn read(mut runner: Runner<'_>) -> End {
    let (cursor, group) = (runner.cursor, &runner.cursor.store.0);
    if runner.is_halted {
        return cursor.ended().await;
    }
    if let Err(end) = runner.finish_what_waits().await {
        return end;
    }
    let (mut source, mut limit, mut connection) = (Source::new(&group.store, group.keys.slot), ReplyLimit::new(), None);
    loop {
        let mut step = async || {
            let count = cursor.handler.options.read_ahead.unwrap_or(PAGE).min(PAGE).min(limit.entries(Instant::now()));
            let reading = async {
                let mut open = match connection.take() {
                    Some(open) => open,
                    None => Connection::new(cursor.unless_ended(source.open(group.keys.stream.clone())).await??),
                };
                open.step(&mut runner, count, &mut limit).await.map(|()| connection = Some(open))
            };
            match reading.await {
                Ok(()) => Ok(None),
                Err(Break::End(end)) => Ok(Some(end)),
                Err(Break::Failed(error)) => {
                    let mut error = limit.failed(count, error);
                    cursor.handler.reporter.set_synced(false);
                    source.failed(&mut error);
                    Err(error)
                }
            }
        };
        if let Some(end) = until_ok!(cursor.handler, step(), cursor.ended().map(Some)).await {
            return end;
        }
    }
}

struct Connection {
    reader: Reader,
    entries: Vec<Entry>,
    is_caught_up: bool,
    /// The size of the largest entry since the last step.
    largest: usize,
}

impl Connection {
    fn new(reader: Reader) -> Self {
        Self { reader, entries: Vec::new(), is_caught_up: false, largest: 0 }
    }

    /// Runs one page of up to `count` entries, or waits a while for a new one.
    async fn step(&mut self, runner: &mut Runner<'_>, count: usize, limit: &mut ReplyLimit) -> Result<(), Break> {
        if self.is_caught_up {
            // This read only wakes us, since it cannot show that nothing is missing.
            let block = Some(runner.cursor.poll_interval() * 2);
            self.is_caught_up = self.first_after(runner, runner.at.position, block).await?.is_none();
            return if self.is_caught_up { Ok(runner.use_idle_time().await?) } else { Ok(()) };
        }
        let has_more = if count > 1 { self.run_page(runner, count).await? } else { self.run_one(runner).await? };
        limit.received(if has_more { count } else { 0 });
        limit.saw_entry_of(
            std::mem::take(&mut self.largest),
            runner.cursor.handler.options.read_ahead_bytes,
            Instant::now,
        );
        self.is_caught_up = !has_more;
        runner.cursor.handler.reporter.set_synced(self.is_caught_up);
        Ok(())
    }

    /// Takes the next entries of a reply, and returns whether more follow. Only one piece is in memory at a time.
    async fn receive(&mut self, runner: &Runner<'_>) -> Result<bool, Break> {
        loop {
            let missing_bytes = self.reader.take(&mut self.entries)?;
            self.largest = self.entries.iter().map(Entry::size).fold(self.largest, usize::max);
            if missing_bytes.is_none() || !self.entries.is_empty() {
                return Ok(missing_bytes.is_some());
            }
            runner.cursor.unless_ended(self.reader.fill()).await??;
        }
    }

    /// Returns whether there may be more entries.
    async fn run_page(&mut self, runner: &mut Runner<'_>, count: usize) -> Result<bool, Break> {
        let (last_run, mut received, mut has_no_gap, mut more) = (runner.at.position, 0, false, true);
        runner.cursor.unless_ended(self.reader.request_after(last_run.previous(), count, None)).await??;
        check_gap(runner, GapSearch::Holes).await?;
        while more {
            more = self.receive(runner).await?;
            runner.expect(self.entries.iter().filter(|entry| entry.id() > last_run));
            for entry in self.entries.drain(..) {
                has_no_gap |= received == 0 && entry.id().previous() <= last_run;
                received += 1;
                if has_no_gap && entry.id() > last_run {
                    runner.run_next(entry).await?;
                }
            }
        }
        if has_no_gap { Ok(received == count) } else { Ok(cross_gap(runner).await? || received > 0) }
    }

    /// The same where a reply may hold only one entry. The entry that ran last is looked for after the next is read.
    async fn run_one(&mut self, runner: &mut Runner<'_>) -> Result<bool, Break> {
        let last_run = runner.at.position;
        check_gap(runner, GapSearch::Holes).await?;
        let next = self.first_after(runner, last_run, None).await?;
        let first = self.first_after(runner, last_run.previous(), None).await?;
        match (first.is_some_and(|first| first.id().previous() <= last_run), next) {
            (true, Some(entry)) => Ok(runner.run_next(entry).await.map(|()| true)?),
            (true, None) => Ok(false),
            (false, next) => Ok(cross_gap(runner).await? || next.is_some()),
        }
    }

    async fn first_after(
        &mut self,
        runner: &Runner<'_>,
        id: EntryId,
        block: Option<Duration>,
    ) -> Result<Option<Entry>, Break> {
        runner.cursor.unless_ended(self.reader.request_after(id, 1, block)).await??;
        let (mut first, mut more) = (None, true);
        while more {
            more = self.receive(runner).await?;
            first = first.or(self.entries.pop());
        }
        Ok(first)
    }
}

/// Asks Redis whether entries are missing after the position, and runs the first that is there. Returns whether one
/// ran.
async fn cross_gap(runner: &mut Runner<'_>) -> Result<bool, End> {
    match check_gap(runner, GapSearch::Anywhere).await? {
        Some(entry) => runner.run_next(entry).await.map(|()| true),
        None => Ok(false),
    }
}

/// Reports a gap, and waits for an operator if the cursor halts there. Returns the entry to which Redis has moved it up.
async fn check_gap(runner: &mut Runner<'_>, search: GapSearch) -> Result<Option<Entry>, End> {
    let (cursor, at) = (runner.cursor, runner.at);
    let (check, reporter) =
        (cursor.write(at, |at| cursor.store.check_gap(at, search, cursor.halts_at())).await?, &cursor.handler.reporter);
    if let Some(gap) = check.gap {
        reporter.emit(EventKind::Gap { gap });
    }
    if check.has_halted {
        reporter.set_synced(false);
        reporter.set_state(HandlerState::Halted);
        return Err(cursor.ended().await);
    }
    if (check.checkpoint.position, check.checkpoint.read) != (at.position, at.read) {
        runner.move_to(check.checkpoint);
    }
    Ok(check.next)
}
