use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::{TraceContextExt, TraceId, TracerProvider};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::prelude::*;

/// A recorder or subscriber that is set for this thread sees all of the runtime, and nothing of other tests.
pub fn on_this_thread<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(40 * SECOND, future).await }).expect("it did not end")
}

#[test]
fn metrics_count_what_happened_and_the_shipped_alerts_use_their_names() {
    let (rig, recorder) = (Rig::start(), PrometheusBuilder::new().build_recorder());
    let ids = ["n 0", "n 1", "n 2 fail 1 how later", "n 3 fail 9 how panic", "n x"].map(|fields| rig.add(fields));
    rig.abandon("gone", 2);
    rig.run(&format!("XDEL orders {}", ids[0]));
    let expected = [
        ("runs_total", ",outcome=\"success\"", 2),
        ("runs_total", ",outcome=\"error\"", 1),
        ("runs_total", ",outcome=\"panic\"", 2),
        ("runs_total", ",outcome=\"undecodable\"", 1),
        ("run_duration_seconds_count", "", 6),
        ("retries_total", "", 2),
        ("dead_letters_total", ",reason=\"exhausted\"", 1),
        ("claimed_entries_total", "", 1),
        ("lost_entries_total", "", 1),
        ("reconnects_total", "", 0),
        ("dead_entries", "", 2),
        ("lag_entries", "", 0),
    ];
    let labels = r#"handler="work",stream="orders",group="workers""#;
    let lines = expected.map(|(name, more, value)| format!("stream_runtime_{name}{{{labels}{more}}} {value}\n"));
    let (page, mut saw_waiting) = (recorder.handle(), false);
    let _recording = metrics::set_default_local_recorder(&recorder);
    let watching = async {
        while !lines.iter().all(|line| page.render().contains(line)) {
            saw_waiting |= page.render().contains(&format!("waiting_entries{{{labels}}} 1"));
            tokio::time::sleep(ms(20)).await;
        }
    };
    on_this_thread(rig.builder("a", |options| options.max_retries(1)).build().unwrap().run_until(watching)).unwrap();
    assert!(saw_waiting);

    let words = |text: &'static str| text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let names: Vec<_> =
        words(include_str!("../../examples/alerts.yml")).filter(|it| it.starts_with("stream_runtime_")).collect();
    assert!(names.len() > 4);
    assert_has(page.render(), &names);
}

#[test]
fn with_no_recorder_nothing_is_measured() {
    let rig = Rig::start();
    let _worker = rig.worker("a", same);
    throughout(SECOND, "no gauge is fetched", || {
        rig.info("cmdstat_hgetall").is_empty() && !rig.info("cmdstat_exists").is_empty()
    });
}

#[test]
fn an_old_entry_raises_one_alert_until_the_group_has_caught_up() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.alert_age(ms(500)));
    for (n, gate) in [(0, "first"), (1, "second")] {
        rig.add(&format!("n {n} gate {}", rig.gate(gate)));
        until("the alert", || rig.journal.lines("Overdue").len() > n);
        throughout(SECOND, "it is not repeated", || rig.journal.lines("Overdue").len() == n + 1);
        rig.open(gate);
        rig.expect_once(0..=n as u64);
        throughout(SECOND, "all is quiet", || rig.journal.lines("Overdue").len() == n + 1);
    }
}

#[stream_handler(stream = "orders", group = "workers", max_retries = 1, retry = Fixed::new(ms(1)))]
async fn traced(entry: Entry, State(seen): State<Arc<Mutex<Vec<TraceId>>>>) -> Result<(), &'static str> {
    if entry.get("_traceparent").is_none() {
        seen.lock().unwrap().push(tracing::Span::current().context().span().span_context().trace_id());
    }
    Err("declined")
}

#[test]
fn a_trace_goes_from_the_publisher_to_every_run_across_retry_and_replay() {
    let (rig, seen) = (Rig::start(), Arc::<Mutex<Vec<TraceId>>>::default());
    let (publisher, provider) = (rig.publisher(), opentelemetry_sdk::trace::SdkTracerProvider::builder().build());
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscribed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    // With only one subscriber, tracing asks just the thread that first reaches a span whether it is wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let checkout = tracing::info_span!("checkout");
    let trace = checkout.context().span().span_context().trace_id();
    on_this_thread(publisher.publish("orders", &Task::numbered(1)).instrument(checkout)).unwrap();
    for _ in 0..2 {
        on_this_thread(rig.bare().state(seen.clone()).register(traced).build().unwrap().run_until_drained()).unwrap();
        block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    }
    assert_ne!(trace, TraceId::INVALID);
    assert_eq!(*seen.lock().unwrap(), [trace; 4]);
}
