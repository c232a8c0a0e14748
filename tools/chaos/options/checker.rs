//! Compares what ran, died and was published with what the options promise.

use std::collections::{BTreeMap, HashMap, HashSet};

use stream_runtime_suite::journal::{Journal, Run, most_at_once, most_starts_within};
use stream_runtime_suite::raw::Letter;
use stream_runtime_suite::wait::{SECOND, ms};
use stream_runtime_suite::worker::Setup;

use super::draw::{Fate, MAX_RETRIES, Planned};
use super::excuses::Excuses;
use crate::storm::Fault;

/// A process that is stopped between a permit and its run starts that run late, on each of its workers.
const LATE_STARTS: usize = 64;
/// On a busy machine a process can wait for the processor between the answer from Redis and its runs.
const LATE_STARTS_OF_A_KEY: usize = 4;

/// All that was seen of one story from outside.
pub struct Ledger<'a> {
    /// The options of each deploy.
    pub deploys: &'a [Setup],
    pub entries: &'a [Planned],
    pub faults: &'a [Fault],
    pub journal: &'a Journal,
    pub letters: Vec<Letter>,
    /// The event of each output that has arrived.
    pub outputs: Vec<u64>,
    pub trimming: Option<Trimming>,
}

/// What is known of a producer that trims, which may take the entries that have never waited.
pub struct Trimming {
    pub had_waited: HashSet<String>,
    /// The losses that the group has on record.
    pub counted: Option<u64>,
}

/// What became of one entry.
#[derive(Default)]
struct History<'a> {
    runs: Vec<&'a Run>,
    /// The reason of each of its dead letters.
    deaths: Vec<&'a str>,
}

impl History<'_> {
    fn has_succeeded(&self) -> bool {
        self.runs.iter().any(|run| run.succeeded())
    }
}

fn position(id: &str) -> usize {
    id.strip_prefix("1-").and_then(|position| position.parse().ok()).expect(id)
}

/// The journal does not name batches.
fn is_of_same_batch(one: &Run, other: &Run) -> bool {
    one.worker == other.worker && one.id != other.id && one.started.abs_diff(other.started) < ms(20)
}

impl Ledger<'_> {
    fn always(&self, has: impl Fn(&Setup) -> bool) -> bool {
        self.deploys.iter().all(has)
    }

    fn may_be_trimmed(&self, at: usize) -> bool {
        self.trimming.as_ref().is_some_and(|it| !it.had_waited.contains(&format!("1-{at}")))
    }

    /// Gives each broken promise.
    pub fn check(&self) -> Vec<String> {
        let (mut runs, mut histories) = (self.journal.runs(), Vec::new());
        runs.sort_by_key(|run| run.started);
        histories.resize_with(self.entries.len(), History::default);
        runs.iter().for_each(|run| histories[position(&run.id)].runs.push(run));
        self.letters.iter().for_each(|it| histories[position(&it["_dead.id"])].deaths.push(&it["_dead.reason"]));
        println!("{} entries, {} runs, {} dead letters", self.entries.len(), runs.len(), self.letters.len());
        if self.deploys[0].noack {
            let repeated = histories.iter().filter(|history| history.runs.len() > 1);
            return repeated.map(|it| format!("an entry ran twice with `noack`: {:?}", it.runs)).collect();
        }
        [
            self.endings(&histories),
            self.repeats(&histories),
            self.order(&histories),
            self.outputs(&histories),
            self.rate(),
            self.limits(&histories),
        ]
        .concat()
    }

    /// Each entry has succeeded, is a duplicate, or is one dead letter for a true reason.
    fn endings(&self, histories: &[History<'_>]) -> Vec<String> {
        let succeeded = HashSet::<_>::from_iter(self.journal.successes());
        let (mut broken, mut lost) = (Vec::new(), 0);
        let debounces = !self.always(|it| it.debounce.is_none());
        // The newest entry of a key may turn out to be a duplicate after it has superseded others.
        let has_ended = |at: &usize| {
            histories[*at].has_succeeded()
                || !histories[*at].deaths.is_empty()
                || succeeded.contains(&self.entries[*at].event)
        };
        let last_ended =
            HashMap::<_, _>::from_iter((0..histories.len()).filter(has_ended).map(|at| (self.entries[at].key, at)));
        for (at, (entry, history @ History { runs, deaths })) in self.entries.iter().zip(histories).enumerate() {
            let may_be_duplicate = !self.always(|it| it.dedupe.is_none()) && succeeded.contains(&entry.event);
            let has_used_attempts = |attempts| runs.iter().any(|run| !run.succeeded() && run.attempt >= attempts);
            let is_true = |reason: &&str| match *reason {
                "undecodable" => entry.fate == Fate::Malformed,
                "exhausted" => has_used_attempts(MAX_RETRIES + 1),
                "crashed" => entry.fate == Fate::Poison || has_used_attempts(MAX_RETRIES),
                _ => false,
            };
            let may_be_superseded = debounces && last_ended.get(&entry.key) > Some(&at);
            let is_lost = !history.has_succeeded() && deaths.is_empty() && !may_be_duplicate && !may_be_superseded;
            lost += u64::from(is_lost);
            let faults = [
                (is_lost && !self.may_be_trimmed(at), "is lost"),
                (deaths.len() > 1, "has two dead letters"),
                (!deaths.iter().all(is_true), "is dead for no true reason"),
                (runs.iter().any(|run| run.attempt > MAX_RETRIES + 1), "has failed more often than allowed"),
            ];
            let found = faults.iter().filter(|(found, _)| *found);
            broken.extend(found.map(|(_, what)| format!("entry {at} {what}: {entry:?} {deaths:?} {runs:?}")));
        }
        if let Some(Trimming { had_waited, counted }) = &self.trimming {
            println!("{} entries had waited, and the trims took {lost} others", had_waited.len());
            broken
                .extend(counted.filter(|it| *it < lost).map(|it| format!("only {it} of {lost} losses are on record")));
        }
        broken
    }

    /// Nothing runs again unless a fault has struck it. With `dedupe`, the copies of an event count as one entry.
    fn repeats(&self, histories: &[History<'_>]) -> Vec<String> {
        let (dedupes, has_no_breaker) =
            (self.always(|it| it.dedupe.is_some()), self.always(|it| it.breaker.or(it.key_breaker).is_none()));
        let batch = self.deploys.iter().filter_map(|it| it.batch).max().unwrap_or(1);
        let (mut excuses, mut by_subject) = (Excuses::new(self.faults, batch), BTreeMap::<_, Vec<&Run>>::new());
        for (at, (entry, history)) in self.entries.iter().zip(histories).enumerate() {
            by_subject.entry(if dedupes { entry.event as usize } else { at }).or_default().extend(&history.runs);
        }
        let beside_late_runs = self.runs_beside_late_ones(by_subject.values());
        let is_unexplained = |&(at, runs): &(&usize, &Vec<&Run>)| {
            let uses_attempts = has_no_breaker && !matches!(self.entries[*at].fate, Fate::Defers(_) | Fate::Poison);
            let failures = runs.iter().filter(|run| uses_attempts && run.ended.is_some() && !run.succeeded());
            let attempts = HashSet::<_>::from_iter(failures.clone().map(|run| (&run.id, run.attempt)));
            let successes = runs.iter().filter(|run| run.succeeded()).count();
            let repeats = successes.saturating_sub(1) + failures.count() - attempts.len();
            let dropped = runs.iter().filter(|run| beside_late_runs.iter().any(|it| is_of_same_batch(it, run))).count();
            repeats > dropped && !excuses.explain(runs, repeats - dropped)
        };
        let unexplained = by_subject.iter().filter(is_unexplained);
        unexplained.map(|(at, runs)| format!("entry {at} ran again with no fault to explain it: {runs:?}")).collect()
    }

    /// The runs of entries that a worker under a fault has run too, and may have settled first. The rest of such a run's
    /// batch runs again, since its outputs cannot be told apart.
    fn runs_beside_late_ones<'a>(&self, subjects: impl Iterator<Item = &'a Vec<&'a Run>>) -> Vec<&'a Run> {
        let excuses = Excuses::new(self.faults, 1);
        let has_outputs = self.deploys.iter().any(|it| it.has_output && it.batch.is_some());
        let is_late = |run: &Run| run.succeeded() && !excuses.is_sound(run);
        let beside = |runs: &'a Vec<&'a Run>| {
            runs.iter().copied().filter(|run| runs.iter().any(|it| it.worker != run.worker && is_late(it)))
        };
        subjects.filter(|_| has_outputs).flat_map(beside).collect()
    }

    /// No entry starts before each earlier one of its key has first succeeded. A cursor has one key.
    fn order(&self, histories: &[History<'_>]) -> Vec<String> {
        let (mut last_of_key, mut broken) = (HashMap::<_, (usize, _)>::new(), Vec::new());
        let (debounces, excuses) = (self.always(|it| it.debounce.is_some()), Excuses::new(self.faults, 1));
        let keeps_order = debounces || self.always(|it| (it.ordered && it.debounce.is_none()) || it.cursor);
        for (at, (entry, history)) in self.entries.iter().zip(histories).enumerate().filter(|_| keeps_order) {
            let key = (!self.deploys[0].cursor).then_some(entry.key);
            if let (Some(first), Some((earlier, ended))) = (history.runs.first(), last_of_key.get(&key))
                && first.started < *ended
            {
                broken.push(format!(
                    "entry {at} has overtaken entry {earlier}: {first:?} {:?}",
                    histories[*earlier].runs
                ));
            }
            // A debounced entry that a frozen worker has is superseded, and so no earlier success hides its late one.
            let counts = |run: &Run| run.succeeded() && (!debounces || excuses.is_sound(run));
            let successes = history.runs.iter().filter(|run| counts(run) && history.deaths.is_empty());
            last_of_key.extend(successes.filter_map(|run| run.ended).min().map(|(ended, _)| (key, (at, ended))));
        }
        broken
    }

    /// An entry that is settled by its success has its two outputs once, however often it ran.
    fn outputs(&self, histories: &[History<'_>]) -> Vec<String> {
        let mut events = BTreeMap::<_, [usize; 2]>::new();
        let (mut may_be_dropped, excuses) = (HashSet::new(), Excuses::new(self.faults, 1));
        let debounces = !self.always(|it| it.debounce.is_none());
        for (at, (entry, history)) in
            self.entries.iter().zip(histories).enumerate().filter(|_| self.deploys[0].has_output)
        {
            // An entry whose worker was struck before it could settle it may be superseded in place of its next run.
            let may_be_superseded = debounces && !history.runs.iter().all(|run| excuses.is_sound(run));
            may_be_dropped.extend((self.may_be_trimmed(at) || may_be_superseded).then_some(entry.event));
            let [_, successes] = events.entry(entry.event).or_default();
            *successes += usize::from(history.has_succeeded() && history.deaths.is_empty());
        }
        self.outputs.iter().for_each(|event| events.entry(*event).or_default()[0] += 1);
        let is_wrong = |(event, [outputs, successes]): &(u64, [usize; 2])| {
            let least = if self.always(|it| it.dedupe.is_none()) { *successes } else { (*successes).min(1) };
            let most = if self.always(|it| it.dedupe.is_some()) { least } else { *successes };
            let least = if may_be_dropped.contains(event) { 0 } else { least };
            !(2 * least..=2 * most).contains(outputs)
        };
        let wrong = events.into_iter().filter(is_wrong);
        wrong
            .map(|(event, [outputs, entries])| format!("event {event} has {outputs} outputs of {entries} entries"))
            .collect()
    }

    /// No limit is passed, except by the runs of an entry whose process was frozen or cut off.
    fn limits(&self, histories: &[History<'_>]) -> Vec<String> {
        let excuses = Excuses::new(self.faults, 1);
        let is_sound = |history: &History<'_>| history.runs.iter().all(|run| excuses.is_sound(run));
        let mut by_key = BTreeMap::<_, Vec<&Run>>::new();
        for (entry, history) in self.entries.iter().zip(histories).filter(|(_, history)| is_sound(history)) {
            by_key.entry(entry.key).or_default().extend(&history.runs);
        }
        let loosest = |limit: fn(&Setup) -> Option<usize>| {
            self.deploys.iter().map(|it| limit(it).unwrap_or(usize::MAX)).max().unwrap()
        };
        let mut found = vec![(
            "runs at once".to_owned(),
            most_at_once(by_key.values().flatten().copied()),
            loosest(|it| it.total_concurrency.map(|runs| runs * it.batch.unwrap_or(1))),
        )];
        for (key, runs) in &by_key {
            found.push((
                format!("runs at once of key {key}"),
                most_at_once(runs.iter().copied()),
                loosest(|it| it.key_concurrency.or(it.debounce.map(|_| 1))),
            ));
            // A batch's entries have their starts before it begins.
            let bound = |it: &Setup| {
                it.key_rate
                    .filter(|_| it.batch.is_none())
                    .map(|runs| (runs + runs / 20 + 1) as usize + LATE_STARTS_OF_A_KEY)
            };
            found.push((
                format!("starts in a second of key {key}"),
                most_starts_within(runs.iter().copied(), SECOND),
                loosest(bound),
            ));
        }
        found
            .into_iter()
            .filter(|(_, most, limit)| most > limit)
            .map(|(what, most, limit)| format!("{most} {what}, at a limit of {limit}"))
            .collect()
    }

    fn rate(&self) -> Vec<String> {
        let rates = self.deploys.iter().map(|it| it.rate.filter(|_| it.batch.is_none()));
        let Some(rate) = rates.collect::<Option<Vec<_>>>().and_then(|rates| rates.into_iter().max()) else {
            return Vec::new();
        };
        let most = self.journal.most_starts_within(SECOND);
        let is_passed = most > (rate + rate / 20 + 1) as usize + LATE_STARTS;
        Vec::from_iter(is_passed.then(|| format!("{most} runs have started in one second, at a rate of {rate}")))
    }
}
