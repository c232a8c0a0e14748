use std::ops::Deref;
use std::time::Duration;

use redis::Value;

use crate::TestServer;
use crate::entry::{DeadLetter, DeadReason, Entry, EntryId};
use crate::retry::verdict::WaitCause;
use crate::store::admin::LetterAction;
use crate::store::group::{
    Choice, Completion, EntryRef, GroupStore, Lane, Lease, Position, Taken, Terms, WaitingEntry,
};
use crate::store::keys::Keys;
use crate::store::reply::Reply;
use crate::store::{Result, Store};

pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const NO_KEY_LIMITS: crate::store::KeyTerms =
    crate::store::KeyTerms { concurrency: None, rate: None, has_breaker: false, debounce: None, expire: None };
pub(super) const TERMS: Terms =
    Terms { idle: HOUR, has_leases: true, keeps_order: false, dedupe: None, keys: NO_KEY_LIMITS };
pub(super) const DEDUPING: Terms = Terms { dedupe: Some(HOUR), ..TERMS };
pub(super) const ORDERED: Terms = Terms { keeps_order: true, ..TERMS };
pub(super) const PLENTY: usize = 1 << 20;
pub(super) const NOW: Duration = Duration::ZERO;
/// That of a first delivery to the consumer `a`.
pub(super) const LEASE: Lease = Lease::FIRST;

pub(crate) fn id(millis: u64) -> EntryId {
    EntryId::new(millis, 0)
}

pub(crate) fn entry_ref(millis: u64) -> EntryRef {
    EntryRef { replay: false, id: id(millis) }
}

pub(super) fn replayed(millis: u64) -> EntryRef {
    EntryRef { replay: true, id: id(millis) }
}

pub(super) fn letter(millis: u64) -> DeadLetter {
    let (entry, [stream, group, handler, key, error]) = (Entry::new(id(millis), [("f", "v")]), Default::default());
    DeadLetter { entry, stream, group, handler, key, reason: Some(DeadReason::Policy), error, deliveries: 1 }
}

/// A first delivery that goes to wait for a retry, without its fields.
pub(super) fn waiting(millis: u64, delay: Duration) -> WaitingEntry<'static> {
    waiting_for(WaitCause::Retry, millis, delay)
}

pub(super) fn waiting_for(cause: WaitCause, millis: u64, delay: Duration) -> WaitingEntry<'static> {
    WaitingEntry { wait: Some((delay, cause)), ..WaitingEntry::held(entry_ref(millis), LEASE, None) }
}

/// To the nearest, so that the time which a test takes does not show.
pub(super) fn minutes(time: Duration) -> u64 {
    (time.as_secs() + 30) / 60
}

/// `<id> <deliveries> <last error>` of each, and then the ids of those that are lost.
pub(super) fn summary(taken: Taken) -> String {
    let claimed = taken.claimed.into_iter();
    let claimed =
        claimed.map(|it| format!("{} {} {}", it.entry_ref, it.deliveries, it.record.unwrap_or_default().error));
    let lost = taken.lost.iter().map(|entry_ref| format!("lost {entry_ref}"));
    Vec::from_iter(claimed.map(|it| it.trim().to_owned()).chain(lost)).join(", ")
}

/// A server, as the consumer `a` sees it.
pub(crate) struct Rig {
    pub(crate) tokio: tokio::runtime::Runtime,
    store: GroupStore,
    _server: TestServer,
}

impl Rig {
    pub(super) fn empty() -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let server = tokio.block_on(TestServer::start());
        let store =
            GroupStore::new(Store::new(&server.url().into(), "test").unwrap(), Keys::new("s", "g", None), "a", TERMS);
        Self { tokio, store, _server: server }
    }

    /// With the entries 1 to `last`, and no group.
    pub(super) fn with_entries(last: u64) -> Self {
        let rig = Self::empty();
        (1..=last).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
        rig
    }

    /// With the entries 1 to `last`, which `a` has read.
    pub(crate) fn holding(last: u64) -> Self {
        let rig = Self::with_entries(last);
        rig.go(rig.join(Position::After(EntryId::ZERO)));
        rig.ask("XREADGROUP GROUP g a STREAMS s >");
        rig
    }

    /// Every way in which `a` can stand with an entry that it read an hour ago.
    ///
    /// | 1 | 2 | 3 | 4 | 5 | 6 | 7 |
    /// |---|---|---|---|---|---|---|
    /// | Its own | Another's | Delivered again | Settled | Deleted | Settled and deleted | Another's, and deleted |
    pub(crate) fn with_every_lease_status() -> Self {
        let rig = Self::holding(7);
        rig.ask("XCLAIM s g a 0 1 3 5 IDLE 3600000 JUSTID; XCLAIM s g b 0 2 7 IDLE 3600000 JUSTID");
        rig.ask("XCLAIM s g a 0 3 IDLE 3600000 RETRYCOUNT 2 JUSTID; XACK s g 4 6; XDEL s 5 6 7");

        rig
    }

    pub(super) fn consumer(&self, name: &str) -> GroupStore {
        GroupStore::new(self.store.store.clone(), Keys::new("s", "g", None), name, TERMS)
    }

    /// The consumer `a`, on other terms.
    pub(super) fn on_terms(&self, terms: Terms) -> GroupStore {
        GroupStore::new(self.store.store.clone(), Keys::new("s", "g", None), "a", terms)
    }

    #[track_caller]
    pub(super) fn go<T>(&self, call: impl Future<Output = Result<T>>) -> T {
        self.tokio.block_on(call).unwrap()
    }

    #[track_caller]
    pub(super) fn refusal<T>(&self, call: impl Future<Output = Result<T>>) -> String {
        self.tokio.block_on(call).map(drop).unwrap_err().to_string()
    }

    /// Runs commands that `;` separates, and gives the last reply. `@` begins a companion key, `~` is a space, and `''`
    /// is empty.
    #[track_caller]
    fn reply(&self, commands: &str) -> Reply {
        let mut last = Reply::NIL;
        for line in commands.replace('@', "{s}:g:").split(';') {
            let mut command = redis::Cmd::new();
            line.split_whitespace().for_each(|word| _ = command.arg(word.trim_matches('\'').replace('~', " ")));
            last = self.go(self.store.store.run(0, command));
        }
        last
    }

    /// The same, with the reply as words.
    #[track_caller]
    pub(crate) fn ask(&self, commands: &str) -> String {
        words(self.reply(commands))
    }

    /// For a reply in no order.
    #[track_caller]
    pub(crate) fn sorted(&self, commands: &str) -> String {
        let mut items = Vec::from_iter(self.reply(commands).items().map(words));
        items.sort();
        items.join(" ")
    }

    /// `<id> <owner> <deliveries>` of each pending entry.
    pub(crate) fn pending_list(&self) -> String {
        let row = |[id, owner, _, deliveries]: [Reply; 4]| [id, owner, deliveries].map(words).join(" ");
        Vec::from_iter(self.reply("XPENDING s g - + 999").items().map(Reply::parts).map(row)).join(", ")
    }

    /// `<ref> <the band of its score>` of each entry in the waiting room.
    pub(crate) fn room(&self) -> String {
        let words = self.ask("ZRANGE @retry 0 -1 WITHSCORES");
        let band = |score: &str| (score.parse::<f64>().unwrap() / 2f64.powi(43)) as usize;
        let names = ["old", "due", "leased", "turn", "aside", "behind"];
        let rows = Vec::from_iter(words.split_whitespace());
        Vec::from_iter(rows.chunks(2).map(|row| format!("{} {}", row[0], names[band(row[1])]))).join(", ")
    }

    pub(super) fn is_room_empty(&self) -> bool {
        self.ask("EXISTS @retry @records @copies @lanes @unlisted") == "0"
    }

    /// Puts entries that `a` has read into the lanes of their order keys, due now.
    pub(crate) fn line_up(&self, entries: &[(u64, &str)]) {
        let entry =
            |&(n, key)| WaitingEntry { lane: Some(Lane::InOrder(key)), ..waiting_for(WaitCause::BehindKey, n, NOW) };
        self.go(self.on_terms(ORDERED).wait(&Vec::from_iter(entries.iter().map(entry))));
    }

    /// Puts entries that `a` has read into the lanes of their keys, to take turns.
    pub(super) fn set_aside(&self, entries: &[(u64, &str)]) {
        let entry = |&(n, key)| WaitingEntry { lane: Some(Lane::InTurns(key)), ..waiting_for(WaitCause::Turn, n, NOW) };
        self.go(self.wait(&Vec::from_iter(entries.iter().map(entry))));
    }

    pub(super) fn end_all_leases(&self) {
        for entry in self.go(self.leases(99)) {
            self.ask(&format!("ZADD @retry {} {}", 1_u64 << 44, entry.entry_ref));
        }
    }

    /// Adds an entry, which `a` reads.
    pub(super) fn read(&self, millis: u64) -> u64 {
        self.ask(&format!("XADD s {millis} f v; XREADGROUP GROUP g a STREAMS s >"));
        millis
    }

    pub(super) fn finish(&self, entries: &[u64]) {
        let completion = |n: &u64| Completion { entry_ref: entry_ref(*n), idempotency_key: None };
        self.go(self.complete(&Vec::from_iter(entries.iter().map(completion))));
    }

    /// Stores Lua values in a field of a hash, as the scripts do.
    pub(crate) fn pack(&self, hash: &str, field: &str, values: &str) {
        self.ask(&format!("EVAL redis.call('HSET',KEYS[1],ARGV[1],cmsgpack.pack({values})) 1 {hash} {field}"));
    }

    /// The values in such a field. A `false` is an empty word.
    pub(crate) fn unpack(&self, hash: &str, field: &str) -> Vec<String> {
        let script = format!("EVAL return{{cmsgpack.unpack(redis.call('HGET',KEYS[1],ARGV[1]))}} 1 {hash} {field}");
        self.reply(&script).items().map(words).collect()
    }

    /// What the consumer `a` gets from the room.
    pub(super) fn take(&self, terms: Terms, most: usize) -> String {
        summary(self.go(self.on_terms(terms).take_due(PLENTY, HOUR, most, Choice::LongestDue, 0.0)).taken)
    }

    /// Replays a letter of this id.
    pub(super) fn replay(&self, millis: u64) {
        self.ask(&format!("DEL @dead; XADD @dead {millis} f v"));
        self.go(self.remove_letters(&[id(millis)], LetterAction::Replay, false));
    }

    /// The first item of each row.
    pub(crate) fn firsts(&self, command: &str) -> String {
        Vec::from_iter(self.reply(command).items().map(Reply::parts).map(|[first]| words(first))).join(" ")
    }

    /// The original id of each dead letter.
    pub(crate) fn dead(&self) -> String {
        let original = |[_, fields]: [Reply; 2]| fields.parts::<2>()[1].text();
        Vec::from_iter(self.reply("XRANGE @dead - +").items().map(Reply::parts).map(original)).join(" ")
    }

    pub(super) fn consumer_names(&self, stream: &str) -> String {
        let rows = self.reply(&format!("XINFO CONSUMERS {stream} g")).items().map(Reply::parts);
        Vec::from_iter(rows.map(|[_, name]| name.text())).join(" ")
    }

    /// The server's clock, in Unix milliseconds.
    pub(super) fn now(&self) -> u64 {
        let (seconds, micros): (u64, u64) = self.reply("TIME").read().unwrap();
        seconds * 1000 + micros / 1000
    }

    /// Redis 6.2 does not count the entries that a stream has had.
    pub(super) fn counts(&self) -> bool {
        self.is_at_least("7.0")
    }

    pub(super) fn is_at_least(&self, version: &str) -> bool {
        let numbers = |text: &str| Vec::from_iter(text.split('.').take(2).map(|part| part.parse::<u8>().unwrap()));
        numbers(self.ask("INFO server").split_once("redis_version:").unwrap().1) >= numbers(version)
    }

    /// Leaves a pending entry without an owner. Only XNACK can really do that.
    pub(super) fn disown(&self, n: u64) {
        self.ask(&if self.is_at_least("8.8") {
            format!("XNACK s g FAIL IDS 1 {n}-0")
        } else {
            format!("XCLAIM s g '' 0 {n}")
        });
    }

    /// Later calls fail if they send this command, also from a script.
    pub(super) fn forbid(&self, command: &str) {
        self.ask(&format!("ACL SETUSER default -{command}"));
    }
}

fn words(reply: Reply) -> String {
    match reply.0 {
        Value::Array(_) => Vec::from_iter(reply.items().map(words)).join(" "),
        Value::Int(number) => number.to_string(),
        _ => reply.text(),
    }
}

impl Deref for Rig {
    type Target = GroupStore;

    fn deref(&self) -> &GroupStore {
        &self.store
    }
}
