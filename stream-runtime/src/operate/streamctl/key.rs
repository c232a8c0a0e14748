//! `key`: which keys wait, and limits for single ones.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stream_runtime::__private::view::{key_wait, parse_rate};
use stream_runtime::Limit;
use stream_runtime::admin::{Admin, KeyCount, KeyLimit};

use crate::arguments::Group;
use crate::output::Output;

#[derive(Subcommand)]
pub(crate) enum Key {
    /// Which keys wait, how many entries and why, and the limits that are set
    List {
        #[command(flatten)]
        of: Group,
    },
    /// Give one key another concurrency or rate. 0 pauses it
    #[command(group(clap::ArgGroup::new("limit").required(true).multiple(true)))]
    Set {
        #[command(flatten)]
        of: Group,
        key: String,
        /// Its runs at once, in all processes
        #[arg(long, group = "limit", value_name = "RUNS")]
        concurrency: Option<usize>,
        /// Its starts, such as 50/s
        #[arg(long, group = "limit", value_parser = rate)]
        rate: Option<(u32, Duration)>,
    },
    /// Remove a key's own limit, end its throttle, and close its breaker
    Clear {
        #[command(flatten)]
        of: Group,
        key: String,
    },
}

fn rate(text: &str) -> Result<(u32, Duration), String> {
    parse_rate(if text.trim() == "0" { "0/s" } else { text }).map_err(|problem| format!("it {problem}"))
}

pub(crate) async fn run(admin: &Admin, command: Key, out: Output) -> Result<bool> {
    let (Key::List { of } | Key::Set { of, .. } | Key::Clear { of, .. }) = &command;
    let group = admin.group(&of.stream, &of.group).await?;
    let sentence = match command {
        Key::Set { key, concurrency, rate, .. } => {
            let limit = concurrency.into_iter().fold(Limit::new(), Limit::concurrency);
            group.set_key_limit(&key, rate.into_iter().fold(limit, |it, (runs, period)| it.rate(runs, period))).await?;
            "The limit is set, and holds until `streamctl key clear`."
        }
        Key::Clear { key, .. } => {
            group.clear_key_limit(&key).await.map(|()| "The key is under its handler's limits again.")?
        }
        Key::List { .. } => return list(group.waiting_keys().await?, group.key_limits().await?, out).map(|()| true),
    };
    crate::repair::warn_if_foreign(&group);
    out.json_or_text(&json!({ "done": true }), sentence).map(|()| true)
}

fn list(waiting: Vec<KeyCount>, limits: Vec<KeyLimit>, out: Output) -> Result<()> {
    if out.json || waiting.is_empty() {
        out.json_or_text(&json!({ "waiting": waiting, "limits": limits }), "No key waits.")?;
    }
    if out.json {
        return Ok(());
    }
    print_waiting(&waiting, out)?;
    let row = |KeyLimit { key, concurrency, runs, period, .. }| {
        let rate = runs.zip(period).map(|(runs, period)| format!("{runs}/{}", humantime::format_duration(period)));
        let concurrency = concurrency.map(|runs| if runs == 0 { "paused".to_owned() } else { runs.to_string() });
        [key, concurrency.unwrap_or("-".to_owned()), rate.unwrap_or("-".to_owned())]
    };
    out.table(["KEY", "#CONCURRENCY", "#RATE"], limits.into_iter().map(row))
}

pub(crate) fn print_waiting(keys: &[KeyCount], out: Output) -> Result<()> {
    out.table(["KEY", "#ENTRIES", "WHY"], keys.iter().map(|it| [it.key.clone(), it.entries.to_string(), key_wait(it)]))
}
