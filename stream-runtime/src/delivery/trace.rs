//! Carries W3C trace context from a publisher's span to a handler's, and describes a run as OpenTelemetry's conventions
//! for messaging ask.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::delivery::Origin;
use crate::entry::{self, Entry};

/// Each header, and the field in which we store it. Producers in other languages use the header's own name.
const HEADERS: [(&str, &str); 2] = [("traceparent", entry::TRACEPARENT), ("tracestate", entry::TRACESTATE)];

/// The fields that carry the context of the current span.
pub(crate) fn current() -> Vec<(&'static str, String)> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    let fields = HEADERS.into_iter().filter_map(|(header, field)| Some((field, headers.remove(header)?)));
    fields.filter(|(_, value)| !value.is_empty()).collect()
}

/// Gives a run's span its `messaging.*` attributes, and its entry's context as its parent. A span has only one parent, so
/// that of a batch gets a link to each entry's context.
pub(crate) fn describe<'a>(
    span: &Span,
    origin: &Origin,
    mut entries: impl ExactSizeIterator<Item = &'a Entry>,
    is_batch: bool,
) {
    if span.is_disabled() {
        return;
    }
    if is_batch {
        span.set_attribute("messaging.batch.message_count", entries.len() as i64);
        entries.filter_map(context_of).for_each(|context| span.add_link(context.span().span_context().clone()));
    } else if let Some(entry) = entries.next() {
        // It fails only where the application has no OpenTelemetry layer.
        _ = context_of(entry).map(|context| span.set_parent(context));
        // A channel has neither a group nor ids.
        if !origin.group.is_empty() {
            span.set_attribute("messaging.message.id", entry.id().to_string());
        }
        if let Some(partition) = origin.partition {
            span.set_attribute("messaging.destination.partition.id", partition.to_string());
        }
    }
    span.set_attribute("messaging.system", "redis");
    span.set_attribute("messaging.operation.name", "process");
    span.set_attribute("messaging.operation.type", "process");
    span.set_attribute("messaging.destination.name", origin.stream.clone());
    if !origin.group.is_empty() {
        span.set_attribute("messaging.consumer.group.name", origin.group.clone());
    }
}

/// `kind` is one of a few words, such as `timeout`.
pub(crate) fn fail(span: &Span, kind: &'static str, error: impl FnOnce() -> String) {
    if !span.is_disabled() {
        span.set_attribute("error.type", kind);
        span.set_status(Status::error(error()));
    }
}

fn context_of(entry: &Entry) -> Option<Context> {
    // A `tracestate` belongs to its `traceparent`, so ours and another producer's are never mixed.
    let is_ours = entry.hidden(entry::TRACEPARENT).is_some();
    let read = |(header, field): (&str, &str)| {
        let value = entry.hidden(if is_ours { field } else { header })?;
        Some((header.to_owned(), String::from_utf8_lossy(value).into_owned()))
    };
    let headers: HashMap<_, _> = HEADERS.into_iter().filter_map(read).collect();
    headers
        .contains_key("traceparent")
        .then(|| TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
}
