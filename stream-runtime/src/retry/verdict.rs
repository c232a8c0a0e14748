//! What becomes of an entry, and the rules for that which no retry policy can change.

use std::sync::Arc;
use std::time::Duration;

use super::{Exponential, Failure, FailureKind, RetryDecision, RetryPolicy};
use crate::codec::Outputs;
use crate::support::{guarded, text};
use crate::{DeadReason, Delivery};

const MAX_ERROR_BYTES: usize = 4096;

/// What Redis remembers about an entry that has failed, was deferred or is under suspicion.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FailureRecord {
    pub(crate) failures: u32,
    /// How often a process has died while running it as a suspect.
    pub(crate) crashes: u32,
    /// A process has started it as a suspect, and not yet settled it.
    pub(crate) marked: bool,
    /// Its last run ended in a deferral. It is stored as the mark 2, which every version reads as no mark.
    pub(crate) deferred: bool,
    pub(crate) error: String,
}

impl FailureRecord {
    /// Reads `<failures> <crashes> <mark> <error>`. What is damaged counts as zero, which only grants more attempts.
    pub(crate) fn parse(stored: &[u8]) -> Self {
        let stored = String::from_utf8_lossy(stored);
        let mut parts = stored.splitn(4, ' ');
        let mut number = || parts.next().and_then(|part| part.parse::<u32>().ok()).unwrap_or(0);
        let (failures, crashes, mark) = (number(), number(), number());
        let error = parts.next().unwrap_or_default().to_owned();
        Self { failures, crashes, marked: mark == 1, deferred: mark == 2, error }
    }

    /// What Redis holds while a user's code sees a suspect, for the next process to find if this one dies.
    ///
    /// A mark that is there already stands for a death that has not been judged. It is counted here, since judging
    /// calls the codec and the policy, and either may be what kills the process.
    pub(crate) fn with_mark(&self) -> Self {
        let unjudged = u32::from(self.marked);
        let (failures, crashes) = (self.failures.saturating_add(unjudged), self.crashes.saturating_add(unjudged));
        Self { failures, crashes, marked: true, deferred: false, error: self.error.clone() }
    }

    /// Whether the entry has ever failed or killed a process.
    pub(crate) fn has_failed(&self) -> bool {
        self.failures > 0 || self.crashes > 0
    }

    /// Whether processes have died in judging it until no attempt was left. No user's code may see it again.
    pub(crate) fn is_too_deadly_to_decode(&self, max_retries: u32) -> bool {
        self.marked && self.crashes > 0 && self.failures > max_retries
    }

    pub(crate) fn stored(&self) -> String {
        let mark = if self.marked { 1 } else { 2 * u8::from(self.deferred) };
        format!("{} {} {mark} {}", self.failures, self.crashes, self.error)
    }
}

/// What becomes of an entry, in every mode.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// Its run has succeeded.
    Acknowledge,
    /// Its run has succeeded with outputs, which are added in the step that acknowledges all entries of that run.
    Publish(Arc<Outputs>),
    /// Its idempotency key has succeeded before, so it is acknowledged without a run.
    Duplicate,
    /// It waits in Redis, for any worker to take once the delay has passed.
    Wait { delay: Duration, cause: WaitCause },
    /// The letter records `key`, the entry's idempotency key.
    DeadLetter { reason: DeadReason, key: Box<str> },
    /// Its batch has failed, so it runs again by itself.
    RunAlone,
    /// Redis has nothing to record: the entry is no longer ours, or the mode has no retries.
    Release,
}

/// Why an entry waits. Only a retry has used an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitCause {
    /// It has failed.
    Retry,
    /// Its handler has put it off.
    Deferred,
    /// A stop has cut its run short, or the rest of its batch was settled elsewhere.
    Interrupted,
    /// `fair_by` has set it aside until its key's turn.
    Turn,
    /// An earlier entry of its `order_by` key comes first.
    BehindKey,
    /// Another copy of its event holds its idempotency key.
    BehindCopy,
    /// An open breaker has passed over it, or has tried it.
    Breaker,
    /// Its group was paused, or its worker has stopped.
    Halted,
    /// Its worker had more entries than it could start soon.
    Surplus,
    /// Redis did not answer what had to be asked before its run.
    Outage,
    /// Its key has no room under its limits, or is debounced.
    KeyLimit,
    /// One of its steps has failed. The step counts its own attempts.
    StepRetry,
    /// A step waits for its time, for a signal, or for its children.
    Sleep,
    Signal,
    Children,
}

impl WaitCause {
    /// As the waiting room stores it.
    pub(crate) fn as_str(self) -> &'static str {
        [
            "retry",
            "deferred",
            "interrupted",
            "turn",
            "behind_key",
            "behind_copy",
            "breaker",
            "halted",
            "surplus",
            "outage",
            "key_limit",
            "step_retry",
            "sleep",
            "signal",
            "children",
        ][self as usize]
    }

    /// Whether the delivery counts. It does once a run has started, unless the handler has asked for the wait.
    pub(crate) fn uses_delivery(self) -> bool {
        matches!(self, Self::Retry | Self::Interrupted)
    }
}

impl Verdict {
    /// For an entry that is due again at once.
    pub(crate) const fn hand_back(cause: WaitCause) -> Self {
        Self::Wait { delay: Duration::ZERO, cause }
    }

    pub(crate) const fn retry(delay: Duration) -> Self {
        Self::Wait { delay, cause: WaitCause::Retry }
    }

    pub(crate) fn dead_letter(reason: DeadReason, delivery: &Delivery) -> Self {
        Self::DeadLetter { reason, key: delivery.idempotency_key().into() }
    }

    /// Whether all that it takes is an acknowledgement.
    #[inline]
    pub(crate) fn is_acknowledged(&self) -> bool {
        matches!(self, Self::Acknowledge | Self::Duplicate)
    }
}

/// Whether the entry has been abandoned twice. Every delivery that has not failed and is not this one was abandoned.
pub(crate) fn is_suspect(deliveries: u64, attempt: u32) -> bool {
    deliveries.saturating_sub(attempt.into()) >= 2
}

pub(crate) fn error_text(error: &dyn std::fmt::Display) -> String {
    let text = guarded(|| error.to_string());
    text::cut(text.unwrap_or_else(|_| "an error whose `Display` panicked".to_owned()), MAX_ERROR_BYTES)
}

/// Judges a failure, and adds it to the entry's record.
pub(crate) fn judge(
    failure: &Failure<'_>,
    record: &mut FailureRecord,
    policy: &dyn RetryPolicy,
    max_retries: u32,
) -> Verdict {
    let crashed = failure.kind() == FailureKind::Crash;
    (record.marked, record.deferred) = (false, false);
    record.crashes = record.crashes.saturating_add(crashed.into());
    record.error = error_text(failure.error());
    let verdict = match decide(failure, policy, max_retries) {
        // One death may be a coincidence, so it never ends an entry.
        Err(_) if crashed && record.crashes == 1 => return Verdict::retry(Duration::ZERO),
        Err(reason) => Verdict::dead_letter(if crashed { DeadReason::Crashed } else { reason }, failure.delivery()),
        Ok(delay) => Verdict::retry(delay),
    };
    record.failures = failure.attempt();
    verdict
}

/// Returns the delay before a retry, or the reason why there is none.
pub(crate) fn decide(
    failure: &Failure<'_>,
    policy: &dyn RetryPolicy,
    max_retries: u32,
) -> Result<Duration, DeadReason> {
    if failure.error().is_permanent() {
        return Err(DeadReason::Permanent);
    }
    if failure.attempt() > max_retries {
        return Err(DeadReason::Exhausted);
    }
    match guarded(|| policy.decide(failure)).unwrap_or_else(|_| Exponential::default().decide(failure)) {
        RetryDecision::RetryAfter(delay) => Ok(delay),
        RetryDecision::DeadLetter => Err(DeadReason::Policy),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Delivery, Entry, EntryId, Fixed, HandlerError, ResultExt, Schedule};

    const SECOND: Duration = Duration::from_secs(1);

    fn dead(reason: DeadReason) -> Verdict {
        Verdict::DeadLetter { reason, key: "s:g:1-0".into() }
    }

    fn fail(
        record: &mut FailureRecord,
        kind: FailureKind,
        error: HandlerError,
        policy: &dyn RetryPolicy,
        max: u32,
    ) -> Verdict {
        let entry = Entry::new(EntryId::new(1, 0), [("a", "")]);
        let delivery = Delivery::new("s", "g", entry).with_attempt(record.failures + 1);
        judge(&Failure::new(&delivery, &error).with_kind(kind), record, policy, max)
    }

    #[test]
    fn max_retries_caps_a_policy_that_never_gives_up() {
        let mut record = FailureRecord::default();
        let verdicts = [(); 3].map(|()| fail(&mut record, FailureKind::Error, "no".into(), &Fixed::new(SECOND), 2));
        assert_eq!(verdicts, [Verdict::retry(SECOND), Verdict::retry(SECOND), dead(DeadReason::Exhausted)]);
        assert_eq!(record.stored(), "3 0 0 no");
    }

    #[test]
    fn a_permanent_error_and_a_policy_that_gives_up_have_their_own_reasons() {
        let permanent = Err::<(), _>("no").permanent().unwrap_err().into();
        let verdict = |error| fail(&mut FailureRecord::default(), FailureKind::Error, error, &Schedule::new([]), 5);
        assert_eq!(verdict(permanent), dead(DeadReason::Permanent));
        assert_eq!(verdict("no".into()), dead(DeadReason::Policy));
    }

    #[test]
    fn one_crash_alone_never_dead_letters_an_entry() {
        let mut record = FailureRecord { marked: true, ..FailureRecord::default() };
        let crash =
            |record: &mut FailureRecord| fail(record, FailureKind::Crash, "died".into(), &Fixed::new(SECOND), 0);
        assert_eq!(crash(&mut record), Verdict::retry(Duration::ZERO));
        assert_eq!(record.stored(), "0 1 0 died");
        assert_eq!(crash(&mut record), dead(DeadReason::Crashed));
    }

    #[test]
    fn each_death_under_a_mark_uses_an_attempt_until_no_users_code_sees_the_entry() {
        let marks = std::iter::successors(Some(FailureRecord::default()), |record| Some(record.with_mark()));
        let marks = Vec::from_iter(marks.take(4).map(|record| (record.stored(), record.is_too_deadly_to_decode(1))));
        let expected = [("0 0 0 ", false), ("0 0 1 ", false), ("1 1 1 ", false), ("2 2 1 ", true)];
        assert_eq!(marks, expected.map(|(stored, kills)| (stored.to_owned(), kills)));
        assert!(
            !FailureRecord::parse(b"2 0 1 ").is_too_deadly_to_decode(1)
                && !FailureRecord::parse(b"2 2 0 ").is_too_deadly_to_decode(1)
        );
    }

    #[test]
    fn only_the_second_abandonment_makes_a_suspect() {
        assert_eq!(
            [(2, 1), (3, 1), (4, 3), (5, 3)].map(|(count, attempt)| is_suspect(count, attempt)),
            [false, true, false, true]
        );
    }

    #[test]
    fn a_record_reads_back_as_it_was_stored() {
        for (marked, deferred) in [(false, false), (true, false), (false, true)] {
            let record = FailureRecord { failures: 3, crashes: 2, marked, deferred, error: "two words\na line".into() };
            assert_eq!(FailureRecord::parse(record.stored().as_bytes()), record);
        }
    }
}
