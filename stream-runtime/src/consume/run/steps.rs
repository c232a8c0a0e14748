//! Judges a run that its steps have ended.

use std::time::Duration;

use super::{Driver, Pipeline};
use crate::consume::engine::Job;
use crate::handler::{Fault, Outcome};
use crate::retry::verdict::{self, Verdict, WaitCause, error_text};
use crate::steps::log::Record;
use crate::steps::session::{End, Session, StepFailure};
use crate::store::StepEffects;
use crate::{EventKind, Failure};

/// Redis may be away, so the entry does not come straight back.
const AFTER_INTERRUPTION: Verdict = Verdict::Wait { delay: Duration::from_millis(200), cause: WaitCause::Outage };

impl Pipeline<'_> {
    pub(super) async fn judge_steps(self, job: &mut Job, driver: &mut impl Driver, session: &Session) -> Verdict {
        match session.take_end() {
            End::Interrupted => AFTER_INTERRUPTION,
            End::Waits { step, delay, cause } => {
                if session.has_finished_a_step() {
                    self.weigh(job, driver, &Outcome::Succeeded);
                }
                let record = job.record.get_or_insert_default();
                (record.deferred, record.marked) = (true, false);
                if !record.has_failed() {
                    record.error.clear();
                }
                self.handler.reporter.emit(EventKind::Suspended { id: job.entry.id(), step, delay });
                Verdict::Wait { delay, cause }
            }
            End::Failed(failures) => {
                let mut longest = None;
                for failure in failures {
                    match self.judge_step(job, driver, session, failure).await {
                        Verdict::Wait { delay, cause } => {
                            longest = longest.max(Some((cause.uses_delivery(), delay, cause)))
                        }
                        verdict => return verdict,
                    }
                }
                longest.map_or(AFTER_INTERRUPTION, |(_, delay, cause)| Verdict::Wait { delay, cause })
            }
        }
    }

    /// A failure for good is recorded, and the handler gets it when it next runs, which is at once.
    async fn judge_step(
        self,
        job: &mut Job,
        driver: &mut impl Driver,
        session: &Session,
        failure: StepFailure,
    ) -> Verdict {
        let (options, reporter, id) = (&self.handler.options, &self.handler.reporter, job.entry.id());
        let outcome = Outcome::of_error(failure.kind, failure.error, options);
        let (Some(step), Outcome::Faulted(Fault::Failed(kind, error))) = (failure.step, &outcome) else {
            return self.judge(job, driver, &outcome);
        };
        if let Some(excused) = self.weigh(job, driver, &outcome) {
            return excused;
        }
        let (attempt, text) = (session.failures(Some(&step)).saturating_add(1), error_text(error));
        let named = error_text(&format_args!("step {step:?}: {text}"));
        reporter.emit(EventKind::Failed { id, attempt, kind: *kind, error: named.clone() });
        if attempt >= options.alert_after {
            reporter.emit(EventKind::Alert { id, attempt, error: named.clone() });
        }
        let delivery = self.handler.delivery(self.attempt(job)).with_attempt(attempt);
        let (record, delay) = match verdict::decide(
            &Failure::new(&delivery, error).with_kind(*kind),
            options.policy(),
            options.max_retries,
        ) {
            Ok(delay) => (Record::Failed(attempt, text), options.wait(delay)),
            Err(reason) => (Record::FailedForGood(reason, text), Duration::ZERO),
        };
        let failures = job.record.get_or_insert_default();
        (failures.error, failures.deferred, failures.marked) = (named, false, false);
        match session.record_all(&step, [(record, StepEffects::default())]).await {
            true => Verdict::Wait { delay, cause: WaitCause::StepRetry },
            false => AFTER_INTERRUPTION,
        }
    }
}
