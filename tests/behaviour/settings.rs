//! Options from files and the environment.

use figment::Figment;
use figment::providers::{Env, Format, Json, Toml};

use crate::prelude::*;

fn json(text: &str) -> Settings {
    Figment::from(Json::string(text)).extract().unwrap()
}

#[test]
fn settings_from_toml_json_or_text_win_over_the_attribute_and_configure() {
    let toml = "[work]\nconcurrency = 3\nmax-retries = 0\nidle = '1m 30s'\nretention = { max_length = 2 }";
    let text = r#"{"WORK": {"CONCURRENCY": " 3 ", "MAX_RETRIES": "0", "IDLE": "90s", "noack": "false", "dedupe": "off",
        "retention": {"max_length": "2"}}}"#;
    for settings in [Figment::from(Toml::string(toml)).extract().unwrap(), json(text)] {
        let rig = Rig::start();
        rig.add_many(0..9, &format!("fail 1 gate {}", rig.gate("go")));
        let earlier = json(r#"{"work": {"concurrency": 5}}"#);
        let worker = Running::start(rig.builder("a", |it| it.concurrency(8)).settings(earlier).settings(settings));
        rig.until_runs(3);
        throughout(ms(300), "three run", || worker.status().running == 3);
        assert_eq!(rig.ask::<String>("HGET {orders}:workers:info idle"), "90000");
        rig.open("go");
        until("none is retried", || rig.dead().len() == 9);
    }
}

#[test]
fn settings_load_from_the_environment() {
    const NAME: &str = "settings::settings_load_from_the_environment";
    // Setting a variable of this process would take unsafe code, so the test starts itself again.
    if std::env::var_os("SHOP_WORK__STREAM").is_none() {
        let variables =
            [("SHOP_WORK__STREAM", "eu"), ("SHOP_WORK__CONCURRENCY", "4"), ("SHOP_WORK_IN_ORDER__ENABLED", "no")];
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.args(["--exact", NAME]).envs(variables).output().unwrap();
        return assert_has(String::from_utf8_lossy(&output.stdout), &["1 passed"]);
    }
    let settings = Figment::from(Env::prefixed("SHOP_").split("__")).extract().unwrap();
    assert_eq!(mounts(offline().register(work_in_order).settings(settings)), ["work eu workers"]);
}

fn offline() -> Builder {
    Setup::new("redis://127.0.0.1:1".into(), "a").builder(&Journal::default())
}

fn mounts(builder: Builder) -> Vec<String> {
    let status = builder.build().unwrap().handle().status();
    status.iter().map(|it| format!("{} {} {}", it.handler, it.stream, it.group)).collect()
}

#[test]
fn a_stream_after_the_name_chooses_one_mount() {
    let builder =
        ["eu", "US"].iter().fold(offline(), |builder, name| builder.register_with(work, |it| it.stream(*name)));
    let text = r#"{"work": {"group": "all"}, "work@eu": {"enabled": false}, "work@us": {"group": "7"}}"#;
    assert_eq!(mounts(builder.settings(json(text))), ["work orders all", "work US 7"]);
}

#[test]
fn a_mistake_in_the_settings_is_an_error_that_says_what_to_write() {
    for (text, advice) in [
        (r#"{"wrok": {}}"#, r#"the closest is "work""#),
        (r#"{"work@order": {}}"#, r#"the closest is "work@orders""#),
        (r#"{"work": {"concurency": 4}}"#, "the closest is `concurrency`"),
        (r#"{"work": {"retry": "fixed"}}"#, "`retry` is code"),
        (r#"{"work": {"idle": 30}}"#, r#"`idle` needs a unit: write "30s""#),
        (r#"{"work": {"idle": "5M"}}"#, "unclear unit"),
        (r#"{"work": {"concurrency": -1}}"#, "`concurrency` is -1; write a whole number"),
        (r#"{"work": {"concurrency": 0}}"#, "`concurrency` must be from 1"),
        (r#"{"work": {"enabled": "maybe"}}"#, "write true or false"),
        (r#"{"work": {"enabled": false}}"#, "leave out every handler"),
        (r#"{"work": {"retention": "7d"}}"#, "takes a table with `max_age`"),
        (r#"{"work": {"group": "a", "cursor": "b"}}"#, "`group` cannot go with `cursor`"),
        (r#"{"work": {"idle": "1s", "IDLE": "2s"}}"#, "given twice"),
        (r#"{"work": {"buffer": 5}}"#, "`buffer` is for a channel handler"),
    ] {
        assert_has(offline().settings(json(text)).build().unwrap_err(), &[advice]);
    }
}

#[test]
fn a_blank_setting_is_not_set() {
    let blank = r#"{"work": {"dedupe": null, "idle": "", "group": " ", "enabled": null, "retention": {"max_age": ""}},
        "work@orders": null}"#;
    let rig = Rig::start();
    rig.add_many([0, 0], "_event_id same");
    Rig::drain_with(rig.builder("a", |it| it.dedupe(60 * SECOND)).settings(serde_json::from_str(blank).unwrap()));
    assert_eq!(rig.journal.run_count(), 1);
}

#[test]
fn a_name_that_a_loader_has_made_a_number_is_refused() {
    for name in ["stream", "group", "cursor", "dead_letter", "limit"] {
        for value in ["7", "1.5", "true"] {
            let settings = json(&format!(r#"{{"work": {{"{name}": {value}}}}}"#));
            assert_has(offline().settings(settings).build().unwrap_err(), &[name, "quotes"]);
        }
    }
}
