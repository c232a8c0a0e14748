//! The attribute checks its options at compile time, and `build` checks what `configure` has set. They must agree.

#[allow(dead_code, reason = "only its checks are used here")]
#[path = "../../stream-macros/src/options.rs"]
mod attribute;

use std::time::Duration;

use stream_runtime::{Builder, Fixed, Limit, Notice, Options, Retention, Runtime, channel_handler, stream_handler};

use self::attribute::Attribute;

const MINUTE: Duration = Duration::from_secs(60);

/// An option as the attribute spells it, and its setter. Those that depend on the function's signature set nothing.
type Setting = (&'static str, fn(Options) -> Options);

const STREAM: &[Setting] = &[
    ("stream = NAME", |it| it.stream("s")),
    ("group = NAME", |it| it.group("g")),
    ("max_retries = 2", |it| it.max_retries(2)),
    ("idle = TIME", |it| it.idle(2 * MINUTE)),
    ("retry = POLICY", |it| it.retry(Fixed::new(MINUTE))),
    ("alert_after = 2", |it| it.alert_after(2)),
    ("alert_age = TIME", |it| it.alert_age(MINUTE)),
    ("retention = WINDOW", |it| it.retention(Retention::new().max_length(9))),
    ("dead_letter_retention = WINDOW", |it| it.dead_letter_retention(Retention::new().max_length(9))),
    ("timeout = TIME", |it| it.timeout(MINUTE)),
    ("concurrency = 2", |it| it.concurrency(2)),
    ("start = \"latest\"", |it| it.start("latest")),
    ("codec = CODEC", |it| it),
    ("dead_letter = NAME", |it| it.dead_letter("dead")),
    ("idempotency_key = \"n\"", |it| it),
    ("batch = 2", |it| it.batch(2)),
    ("noack", Options::noack),
    ("cursor = NAME", |it| it.cursor("c")),
    ("stop_on_gap", Options::stop_on_gap),
    ("skip_gaps", Options::skip_gaps),
    ("dedupe = TIME", |it| it.dedupe(MINUTE)),
    ("inbox_window = TIME", |it| it),
    ("partitions = 2", |it| it.partitions(2)),
    ("order_by = \"n\"", |it| it),
    ("batch_wait = TIME", |it| it.batch_wait(MINUTE)),
    ("expire = TIME", |it| it.expire(MINUTE)),
    ("cron = NAME", |it| it.cron("@daily")),
    ("zone = NAME", |it| it.zone("UTC")),
    ("rate = \"5/10s\"", |it| it.rate(5, MINUTE)),
    ("breaker = 5", |it| it.breaker(5)),
    ("limit = NAME", |it| it.limit("smtp")),
    ("weight = 9", |it| it.weight(9)),
    ("fair_by = \"n\"", |it| it),
    ("key = \"n\"", |it| it),
    ("key_concurrency = 1", |it| it.key_concurrency(1)),
    ("key_rate = \"5/10s\"", |it| it.key_rate(5, MINUTE)),
    ("key_breaker = 5", |it| it.key_breaker(5)),
    ("total_concurrency = 8", |it| it.total_concurrency(8)),
    ("debounce = TIME", |it| it.debounce(MINUTE)),
    ("debounce_max = TIME", |it| it.debounce_max(MINUTE)),
    ("redact = NAMES", |it| it.redact(["email"])),
];

const CHANNEL: &[Setting] = &[
    ("channel = NAME", |it| it.channel("c")),
    ("pattern = NAME", |it| it.pattern("c*")),
    ("sharded", Options::sharded),
    ("buffer = 2", |it| it.buffer(2)),
    ("alert_after = 2", |it| it.alert_after(2)),
    ("timeout = TIME", |it| it.timeout(MINUTE)),
    ("codec = CODEC", |it| it),
];

/// Pairs that only the attribute refuses. A setter of a mode replaces the mode before it, and `Options::noack` turns a
/// handler with retry options into one without retries, which released programs rely on.
const ONLY_THE_ATTRIBUTE_REFUSES: &[&str] = &[
    "group cursor",
    "noack cursor",
    "channel pattern",
    "pattern sharded",
    "max_retries noack",
    "idle noack",
    "retry noack",
    "alert_after noack",
];

#[derive(serde::Deserialize)]
struct Payload {
    n: u64,
}

#[stream_handler(stream = "s", group = "g")]
async fn plain(_: Payload) {}

#[stream_handler(stream = "s", group = "g", batch = 2)]
async fn batched(_: Vec<Payload>) {}

#[stream_handler(stream = "s", group = "g", order_by = "n")]
async fn ordered(_: Payload) {}

#[stream_handler(stream = "s", group = "g", batch = 2, order_by = "n")]
async fn batched_in_order(_: Vec<Payload>) {}

#[stream_handler(stream = "s", group = "g", fair_by = "n")]
async fn fair(_: Payload) {}

#[stream_handler(stream = "s", group = "g", key = "n")]
async fn keyed(_: Payload) {}

#[stream_handler(stream = "s", group = "g", batch = 2, key = "n")]
async fn batched_and_keyed(_: Vec<Payload>) {}

#[channel_handler(channel = "c")]
async fn listening(_: Notice<Payload>) {}

fn name(setting: &Setting) -> &'static str {
    setting.0.split(' ').next().unwrap()
}

fn parse(attribute: Attribute, text: &str) -> syn::Result<attribute::Options> {
    attribute::Options::parse(attribute, text.parse().unwrap())
}

fn attribute_accepts(attribute: Attribute, pair: [&Setting; 2]) -> bool {
    let required: &[(&str, &[&str])] = match attribute {
        Attribute::Stream => &[("stream = NAME", &["stream"]), ("group = NAME", &["group", "cursor"])],
        Attribute::Channel => &[("channel = NAME", &["channel", "pattern"])],
    };
    let missing = required.iter().filter(|(_, names)| !pair.iter().any(|setting| names.contains(&name(setting))));
    parse(attribute, &Vec::from_iter(missing.map(|(text, _)| *text).chain(pair.map(|setting| setting.0))).join(", "))
        .is_ok()
}

fn build_accepts(attribute: Attribute, pair: [&Setting; 2]) -> bool {
    let (builder, change) = (Runtime::builder("redis://127.0.0.1:1"), |options| pair[1].1(pair[0].1(options)));
    let (builder, has) = (builder.limit("smtp", Limit::new()), |option| pair.map(name).contains(&option));
    let builder: Builder = match (attribute, ["batch", "order_by"].map(has)) {
        (Attribute::Channel, _) => builder.register_with(listening, change),
        // Only an attribute can have both.
        _ if ["key", "order_by", "fair_by"].into_iter().filter(|key| has(key)).count() > 1 => return false,
        (_, [false, _]) if has("key") => builder.register_with(keyed, change),
        _ if has("key") => builder.register_with(batched_and_keyed, change),
        _ if has("fair_by") => builder.register_with(fair, change),
        (_, [false, false]) => builder.register_with(plain, change),
        (_, [true, false]) => builder.register_with(batched, change),
        (_, [false, true]) => builder.register_with(ordered, change),
        (_, [true, true]) => builder.register_with(batched_in_order, change),
    };
    builder.build().is_ok()
}

#[test]
fn the_attribute_and_build_agree_on_every_pair_of_options() {
    let mut disagreements = Vec::new();
    for (attribute, settings) in [(Attribute::Stream, STREAM), (Attribute::Channel, CHANNEL)] {
        let known = parse(attribute, "zzz = 1").err().unwrap().to_string();
        assert!(
            known.ends_with(&format!("are {}", Vec::from_iter(settings.iter().map(name)).join(", "))),
            "add a row: {known}"
        );
        for (at, first) in settings.iter().enumerate() {
            for pair in settings[at + 1..].iter().map(|second| [first, second]) {
                let (names, accepted) =
                    (pair.map(name).join(" "), [attribute_accepts(attribute, pair), build_accepts(attribute, pair)]);
                let expected =
                    if ONLY_THE_ATTRIBUTE_REFUSES.contains(&&*names) { [false, true] } else { [accepted[0]; 2] };
                disagreements.extend((accepted != expected).then_some((names, accepted)));
            }
        }
    }
    assert_eq!(disagreements, [], "each with whether the attribute and `build` accept it");
}

#[test]
fn every_option_of_the_attributes_is_a_setting_or_is_known_to_be_code() {
    for name in STREAM.iter().chain(CHANNEL).map(name) {
        let settings = serde_json::from_value(serde_json::json!({ "plain": { name: [[]] } })).unwrap();
        let error = Runtime::builder("redis://127.0.0.1:1").register(plain).settings(settings).build().unwrap_err();
        assert!(error.to_string().contains(&format!("\"plain\", `{name}` ")), "{error}");
    }
}

#[test]
fn configure_refuses_what_a_handler_would_ignore() {
    let builder = || Runtime::builder("redis://127.0.0.1:1");
    for (builder, problem) in [
        (
            builder().register_with(listening, |it| it.retry(Fixed::new(MINUTE))),
            "`retry` is for a group or `noack` or a cursor, and not for a channel handler",
        ),
        (builder().register_with(listening, |it| it.idle(2 * MINUTE)), "`idle` is for"),
        (
            builder().register_with(plain, |it| it.cursor("c").sweep_interval(MINUTE)),
            "`sweep_interval` is for a group, and not for a cursor",
        ),
        (builder().register_with(plain, |it| it.cursor("c").sweep_page_size(9)), "`sweep_page_size` is for"),
        (builder().register_with(plain, |it| it.cursor("c").sweep_share(0.1)), "`sweep_share` is for"),
        (builder().register_with(plain, |it| it.buffer(9)), "`buffer` is for a channel handler"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
