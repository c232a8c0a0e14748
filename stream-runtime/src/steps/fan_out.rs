//! A step that hands work out as entries of another stream, and waits until they are settled.

use bytes::Bytes;
use serde::Serialize;

use super::log::Record;
use super::session::Held;
use super::{Step, Steps};
use crate::codec::{Action, Outputs};
use crate::entry::packed::{self, Pairs};
use crate::entry::{PARENT, Parent};
use crate::retry::verdict::WaitCause;
use crate::store::{Partition, StepEffects};
use crate::support::text::random_id;
use crate::{Encode, Error, Fields, HandlerError, Message, When};

const MAX_CHILDREN: usize = 100_000;
/// One script adds a page.
const PAGE: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

/// Where the children of [`Steps::fan_out`] go, and how long to wait for them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Children<C = Fields> {
    stream: String,
    group: String,
    deadline: When,
    codec: C,
    partitions: Option<u32>,
}

impl Children {
    /// They are added to this stream, and this consumer group's settlements count. The deadline is a `Duration` or a `SystemTime`.
    pub fn new(stream: impl Into<String>, group: impl Into<String>, deadline: impl Into<When>) -> Self {
        Self { stream: stream.into(), group: group.into(), deadline: deadline.into(), codec: Fields, partitions: None }
    }
}

impl<C> Children<C> {
    /// Encodes them with this in place of [`Fields`].
    pub fn codec<D>(self, codec: D) -> Children<D> {
        Children { stream: self.stream, group: self.group, deadline: self.deadline, codec, partitions: self.partitions }
    }

    /// Spreads them evenly over a stream that has this many partitions.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }
}

/// What has become of the children of [`Steps::fan_out`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub(crate) succeeded: u64,
    pub(crate) dead: u64,
    pub(crate) unfinished: u64,
}

impl Tally {
    /// One for a unit test.
    pub fn new(succeeded: u64, dead: u64, unfinished: u64) -> Self {
        Self { succeeded, dead, unfinished }
    }

    /// How many have succeeded, also by a replay that came in time.
    pub fn succeeded(&self) -> u64 {
        self.succeeded
    }

    /// How many are dead letters.
    pub fn dead(&self) -> u64 {
        self.dead
    }

    /// How many were neither at the deadline, and may still run, or were left out since their parent was cancelled.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }
}

impl Steps {
    /// Runs a step that lists up to 100,000 children, adds each once, and waits until their group has settled them all or the
    /// deadline has passed. The children's handler needs no change.
    pub async fn fan_out<T, C, E, F>(
        &self,
        name: &str,
        children: Children<C>,
        list: impl FnOnce(Step) -> F,
    ) -> Result<Tally, HandlerError>
    where
        C: Encode<T>,
        E: Into<HandlerError>,
        F: Future<Output = Result<Vec<T>, E>>,
    {
        let state = self.enter(name)?;
        if let Some(Record::ChildrenEnded(tally)) = state {
            return Ok(tally);
        }
        let mut under_way = self.session.begin_step().await;
        let (token, total, deadline) = match state {
            Some(Record::FansOut { token, children, deadline, .. }) => (token, children, deadline),
            None | Some(Record::Failed(..)) => {
                let token = random_id();
                let in_pages =
                    |values: Vec<T>| Ok((values.len() as u64, self.in_pages(name, &token, &children, &values)?));
                let ((total, pages), outputs) = match self.attempt(name, list, in_pages).await {
                    Ok(listed) => listed,
                    Err(failure) => return self.fail(failure, under_way).await,
                };
                let deadline = self.time_of(children.deadline);
                let start = Record::FansOut { token: token.clone(), children: total, deadline, pages: pages.len() };
                let effects = StepEffects { outputs, sent_page: 0, tally: Some((token.clone(), total)) };
                let pages = pages.into_iter().map(|page| (Record::Page(page), StepEffects::default()));
                under_way = self.record(name, Vec::from_iter(pages.chain([(start, effects)])), under_way).await;
                (token, total, deadline)
            }
            Some(_) => {
                drop(under_way);
                return self.refuse_other_kind(name).await;
            }
        };
        let pages = self.session.state().log.take_unsent_pages(name);
        for (sent_page, page) in pages {
            let effects = StepEffects { outputs: outputs_in(&page), sent_page, tally: None };
            under_way = self.record(name, [(Record::PageSent, effects)], under_way).await;
        }
        let Some(Held { store, .. }) = &self.session.held else { return Ok(Tally::new(total, 0, 0)) };
        let Ok(found) = store.read_tally(&token).await else { return self.interrupt(under_way).await };
        if found.settled < total && found.now < deadline {
            drop(under_way);
            return self.session.wait(name, deadline, WaitCause::Children).await;
        }
        let tally = Tally::new(found.succeeded, found.dead, total.saturating_sub(found.succeeded + found.dead));
        self.record(name, [(Record::ChildrenEnded(tally), StepEffects::default())], under_way).await;
        Ok(tally)
    }

    /// A page has each child's stream and its stored fields, as an entry has names and values.
    fn in_pages<T>(
        &self,
        name: &str,
        token: &str,
        children: &Children<impl Encode<T>>,
        values: &[T],
    ) -> Result<Vec<Bytes>, Error> {
        if values.len() > MAX_CHILDREN {
            let problem =
                format!("it has {} children, and the limit is 100,000; let each child fan out again", values.len());
            return Err(Error::OverLimit { problem });
        }
        let partition = |index| {
            Ok::<_, Error>(
                Partition { index, ..Partition::of_key(&children.stream, children.partitions.unwrap_or(1), b"")? }
                    .name(),
            )
        };
        let streams = match children.partitions {
            Some(count) => (0..count.max(1)).map(partition).collect::<Result<_, _>>()?,
            None => vec![children.stream.clone()],
        };
        let (stream, group, event) =
            (self.delivery.source().to_owned(), self.delivery.group().to_owned(), self.delivery.child_id(name));
        let mut parent = Parent { stream, group, token: token.to_owned(), index: 0, of: children.group.clone() };
        let (mut pages, mut page, mut count) = (Vec::new(), Vec::new(), 0);
        for (index, value) in values.iter().enumerate() {
            let message = children.codec.encode(value)?;
            let message = if message.id().is_some() { message } else { message.event_id(format!("{event}:{index}")) };
            let message = crate::publish::prepare([message], &self.headers, self.max_entry_bytes, true)?.remove(0);
            parent.index = index as u32;
            let stored = [Message::new().field(PARENT, parent.stored()).to_stored(), message.to_stored()].concat();
            [streams[index % streams.len()].as_bytes(), &stored]
                .into_iter()
                .for_each(|part| packed::push(&mut page, part));
            count += 1;
            if count == PAGE || page.len() >= PAGE_BYTES || index + 1 == values.len() {
                pages.push(std::mem::take(&mut page).into());
                count = 0;
            }
        }
        Ok(pages)
    }
}

fn outputs_in(page: &[u8]) -> Outputs {
    let child = |(stream, stored): (&[u8], &[u8])| {
        (String::from_utf8_lossy(stream).into_owned(), Action::Add(Message::from_stored(stored.to_vec())))
    };
    Outputs { messages: Pairs { rest: page }.map(child).collect(), bytes: page.len() }
}
