//! Sees what is stuck in Redis Streams, and repairs it. It only parses and prints: the work is
//! `stream_runtime::admin`'s.

mod arguments;
mod dead;
mod entry;
mod entry_file;
mod find;
mod key;
mod output;
mod pending;
mod publish;
mod repair;
mod schedule;
mod serve;
mod status;
mod tail;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use stream_runtime::Publisher;
use stream_runtime::admin::Admin;

use crate::arguments::{Arguments, Command};
use crate::output::Output;

/// The command has worked, and has found something or could not do all that it was asked.
const FINDING: u8 = 1;
const FAILURE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => return fail(&error.to_string()),
        Err(help) => help.exit(),
    };
    match run(arguments).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => FINDING.into(),
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => fail(&format!("error: {error:#}")),
    }
}

/// A URL in the wrong place would be quoted with its password.
fn fail(message: &str) -> ExitCode {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let urls = arguments.filter(|argument| argument.contains("://"));
    urls.fold(message.to_owned(), |message, url| message.replace(&url, "<a URL>")).lines().for_each(output::print_note);
    FAILURE.into()
}

/// Returns whether all is well.
async fn run(Arguments { connection, json, reveal, command }: Arguments) -> Result<bool> {
    let out = Output::new(json);
    let connect = async || {
        let admin = Admin::connect(connection.options()?).await?;
        anyhow::Ok(if reveal { admin.reveal() } else { admin })
    };
    let group = async |of: &arguments::Group| anyhow::Ok(connect().await?.group(&of.stream, &of.group).await?);
    match command {
        Command::Status { stream, watch: true, .. } => status::watch(&connect().await?, stream.as_deref(), out).await,
        Command::Status { stream, check, .. } => {
            Ok(status::show(&connect().await?, stream.as_deref(), out).await? || !check)
        }
        Command::Doctor { check } => Ok(status::doctor(&connect().await?, out).await? || !check),
        Command::Pending { of, only, id: Some(id), raw, .. } => {
            pending::show_one(&only.of(group(&of).await?)?, id, raw.as_deref(), out).await
        }
        Command::Pending { of, only, state, limit, .. } => {
            pending::show(&only.of(group(&of).await?)?, state, out.limit(limit), out).await
        }
        Command::Retry { of, ids, only, force } => {
            let admin = connect().await?;
            let all_due = repair::retry(&only.of(admin.group(&of.stream, &of.group).await?)?, &ids, force, out).await?;
            if all_due {
                repair::note_obstacle(&admin, &of).await;
            }
            Ok(all_due)
        }
        Command::Cancel { of, ids, only } => repair::cancel(&only.of(group(&of).await?)?, &ids, out).await,
        Command::Find { wanted, limit } => find::find(&connect().await?, wanted, limit, out).await,
        Command::Erase { wanted, yes } => find::erase(&connect().await?, wanted, yes, out).await,
        Command::Backlog { of } => {
            let backlog = connect().await?.backlog(&of.stream, &of.group).await?;
            out.json_or_text(&serde_json::json!({ "backlog": backlog }), backlog).map(|()| true)
        }
        Command::Tail(command) => tail::run(&connect().await?, command, out).await,
        Command::Publish(command) => {
            let options = connection.options()?;
            publish::run(&Admin::connect(options.clone()).await?, &Publisher::connect(options).await?, command, out)
                .await
        }
        Command::Pause { of } => repair::set_paused(&group(&of).await?, true, out).await,
        Command::Resume { of } => {
            let admin = connect().await?;
            repair::set_paused(&admin.group(&of.stream, &of.group).await?, false, out).await?;
            repair::note_obstacle(&admin, &of).await;
            Ok(true)
        }
        Command::ClearLosses { of } => {
            group(&of).await?.clear_losses().await?;
            out.json_or_text(&serde_json::json!({ "done": true }), "Its losses are forgotten.").map(|()| true)
        }
        Command::Key(command) => key::run(&connect().await?, command, out).await,
        Command::Cursor(command) => repair::cursor(&connect().await?, command, out).await,
        Command::Scheduled(command) => schedule::scheduled(&connect().await?, command, out).await,
        Command::Cron(command) => schedule::cron(&connect().await?, command, out).await,
        Command::Trim(trim) => repair::trim(&connect().await?, trim, out).await,
        Command::Dead(command) => {
            dead::run(&command.choice().only.of(group(&command.choice().of).await?)?, &command, out).await
        }
        Command::Dashboard(_) if reveal => anyhow::bail!("the dashboard never shows redacted fields; remove --reveal"),
        Command::Dashboard(settings) => serve::serve(connect().await?, settings, out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "streamctl", &mut script);
            out.line(String::from_utf8_lossy(&script)).map(|()| true)
        }
    }
}
