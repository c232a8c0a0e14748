use std::sync::{Arc, Mutex};

use opentelemetry::trace::{SpanId, SpanKind, Status, TraceContextExt, TraceId, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::observing::on_this_thread;
use crate::prelude::*;

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

/// Gives the spans of the runs on this thread.
fn runs_traced_during(work: impl FnOnce()) -> Vec<SpanData> {
    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscribed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    // With only one subscriber, tracing asks just the thread that first reaches a span whether it is wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    work();
    exported.0.lock().unwrap().iter().filter(|span| span.name.starts_with("process ")).cloned().collect()
}

fn drain(builder: Builder) {
    on_this_thread(builder.build().unwrap().run_until_drained()).unwrap();
}

#[stream_handler(stream = "orders", group = "workers", max_retries = 1, retry = Fixed::new(ms(1)))]
async fn decline(entry: Entry) -> Result<(), String> {
    Err(format!("it has {} fields", entry.fields().count()))
}

#[test]
fn a_trace_goes_from_the_publisher_to_every_run_across_retry_and_replay() {
    let (rig, mut trace) = (Rig::start(), TraceId::INVALID);
    let runs = runs_traced_during(|| {
        let checkout = tracing::info_span!("checkout");
        trace = checkout.context().span().span_context().trace_id();
        on_this_thread(rig.publisher().send("orders", Message::new().field("n", "1")).instrument(checkout)).unwrap();
        for _ in 0..2 {
            drain(rig.bare().register(decline));
            block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
        }
    });
    assert_ne!(trace, TraceId::INVALID);
    assert_eq!(Vec::from_iter(runs.iter().map(|span| span.span_context.trace_id())), [trace; 4]);
    assert_eq!(rig.journal.lines(": Failed").iter().filter(|line| line.contains("it has 1 fields")).count(), 4);
}

#[stream_handler(stream = "incoming", group = "gateway")]
async fn pass_on(_: Entry, publisher: Publisher) -> Result<(), Error> {
    publisher.send("orders", Message::new().field("n", "1")).await.map(drop)
}

#[test]
fn the_trace_state_is_passed_on_and_a_run_has_the_messaging_attributes() {
    let rig = Rig::start();
    rig.run("XADD incoming 5-0 traceparent 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01 tracestate shop=a1");
    let runs = runs_traced_during(|| drain(rig.bare().register(pass_on).register(decline)));
    assert_eq!(Vec::from_iter(runs.iter().map(|span| span.span_context.trace_state().header())), ["shop=a1"; 3]);
    assert_eq!(rig.dead()[0]["_dead.error"], "it has 1 fields");
    let first = runs.iter().min_by_key(|span| span.start_time).unwrap();
    let attributes: String = first.attributes.iter().map(|it| format!("{}={} ", it.key, it.value)).collect();
    let expected = [
        "system=redis",
        "operation.type=process",
        "destination.name=incoming",
        "consumer.group.name=gateway",
        "message.id=5-0",
    ];
    expected.iter().for_each(|attribute| assert_has(&attributes, &[&format!("messaging.{attribute} ")]));
}

#[test]
fn a_trace_goes_on_through_an_output() {
    #[stream_handler(stream = "incoming", group = "gateway")]
    async fn note_order(_: Entry, output: &mut Output) -> Result<(), Error> {
        output.send("orders", Message::new().field("n", "1"))
    }
    let rig = Rig::start();
    rig.run("XADD incoming 5-0 traceparent 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let runs = runs_traced_during(|| drain(rig.bare().register(note_order).register(decline)));
    let traces = Vec::from_iter(runs.iter().map(|span| span.span_context.trace_id().to_string()));
    assert_eq!(traces, ["0af7651916cd43dd8448eb211c80319c"; 3]);
}

#[test]
fn a_run_is_a_consumer_span_that_shows_its_failure_and_a_batch_links_to_its_entries() {
    #[stream_handler(stream = "rows", group = "workers", batch = 10, batch_wait = "100ms")]
    async fn insert(_: Vec<Entry>) {}

    let rig = Rig::start();
    ["n 1 fail 1 how permanent", "n 2 fail 1 how panic", "n x"].iter().for_each(|fields| _ = rig.add(fields));
    for trace in ["1", "2"] {
        rig.run(&format!("XADD rows * traceparent 00-{}-b7ad6b7169203331-01", trace.repeat(32)));
    }
    let runs = runs_traced_during(|| drain(rig.builder("a", same).register(insert)));
    let ending = |span: &SpanData| {
        let kind = span.attributes.iter().find(|it| it.key.as_str() == "error.type").map(|it| it.value.to_string());
        assert_eq!(
            (&span.span_kind, matches!(span.status, Status::Error { .. })),
            (&SpanKind::Consumer, kind.is_some())
        );
        format!("{} {}", span.name, kind.unwrap_or_default())
    };
    let mut endings = Vec::from_iter(runs.iter().map(ending));
    endings.sort();
    let expected = ["orders ", "orders error", "orders panic", "orders undecodable", "rows "];
    assert_eq!(endings, expected.map(|ending| format!("process {ending}")));
    let batch = runs.iter().find(|span| span.name == "process rows").unwrap();
    let links = Vec::from_iter(batch.links.iter().map(|link| link.span_context.trace_id().to_string()));
    assert_eq!((links, batch.parent_span_id), (vec!["1".repeat(32), "2".repeat(32)], SpanId::INVALID));
}
