//! Carries W3C trace context from a publisher's span to a handler's.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::entry::{self, Entry};

const HEADER: &str = "traceparent";

pub(crate) fn current() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(HEADER)
}

/// Producers in other languages write the field under its plain name.
pub(crate) fn adopt(span: &Span, entry: &Entry) {
    if !span.is_disabled()
        && let Some(parent) = entry.hidden(entry::TRACEPARENT).or_else(|| entry.get(HEADER))
    {
        let headers = HashMap::from([(HEADER.to_owned(), String::from_utf8_lossy(parent).into_owned())]);
        // It fails only where the application has no OpenTelemetry layer.
        _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
}
