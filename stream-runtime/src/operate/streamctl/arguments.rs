//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use stream_runtime::__private::view::{dead_reason, pending_state};
use stream_runtime::admin::{Correction, Filter, GroupAdmin, PendingState};
use stream_runtime::{ConnectOptions, DeadReason, EntryId};

/// See what is stuck in Redis Streams, and repairs it
#[derive(Parser)]
#[command(name = "streamctl", version)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Show the fields that a handler's `redact` names
    #[arg(long, global = true)]
    pub(crate) reveal: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// redis://, rediss://, redis+unix://, redis+sentinel:// or redis+cluster://
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true, default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// Trust the authorities in this PEM file, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Trust only a server that shows the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    pinned_cert: Option<PathBuf>,
    /// Check every node's certificate against this name
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Trust any server. Anyone on the way can then read the password
    #[arg(long, global = true)]
    insecure: bool,
    /// Show the server the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// That certificate's private key, unless it is in the same file
    #[arg(long, global = true, value_name = "FILE")]
    cert_key: Option<PathBuf>,
}

impl Connection {
    pub(crate) fn options(&self) -> Result<ConnectOptions> {
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let mut options = ConnectOptions::new(&self.url);
        if let Some(path) = &self.cacert {
            options = options.ca_certificate(read(path)?);
        }
        if let Some(path) = &self.pinned_cert {
            options = options.pinned_certificate(read(path)?);
        }
        if let Some(name) = &self.tls_server_name {
            options = options.tls_server_name(name);
        }
        if self.insecure {
            crate::output::print_note("warning: TLS verification is off");
            options = options.insecure_skip_tls_verification();
        }
        if let Some(path) = &self.cert {
            options = options.client_certificate(read(path)?, read(self.cert_key.as_ref().unwrap_or(path))?);
        }
        Ok(options)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show streams and their groups: lag, pending, waiting, dead, ages and consumers
    Status {
        /// Only this stream, with each consumer
        stream: Option<String>,
        /// Refresh every 2 seconds
        #[arg(long)]
        watch: bool,
        /// Exit with 1 if anything needs attention
        #[arg(long, conflicts_with = "watch")]
        check: bool,
    },
    /// Show who holds which entry, since when, and its last error
    Pending {
        #[command(flatten)]
        of: Group,
        #[command(flatten)]
        only: Partition,
        /// Only entries that are held, waiting, deferred or set-aside
        #[arg(long, value_parser = state)]
        state: Option<PendingState>,
        /// Only this entry, with its fields and its whole error
        #[arg(long, conflicts_with_all = ["state", "limit"])]
        id: Option<EntryId>,
        /// Print only the value of this field of that entry, byte for byte
        #[arg(long, requires = "id", value_name = "FIELD")]
        raw: Option<String>,
        /// The most entries to show [default: 100, or all as JSON]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Make waiting or abandoned entries due now
    Retry {
        #[command(flatten)]
        of: Group,
        #[arg(required = true)]
        ids: Vec<EntryId>,
        #[command(flatten)]
        only: Partition,
        /// Also take them from a live consumer, whose run goes on
        #[arg(long)]
        force: bool,
    },
    /// Make waiting or running entries dead letters, with the reason `cancelled`
    Cancel {
        #[command(flatten)]
        of: Group,
        #[arg(required = true)]
        ids: Vec<EntryId>,
        #[command(flatten)]
        only: Partition,
    },
    /// Find entries wherever they are, and show what each group has done with them
    Find {
        #[command(flatten)]
        wanted: crate::find::Wanted,
        /// The most matches to show, the newest first
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Remove entries for good, from the stream and from every copy, dead letter and scheduled message
    Erase {
        #[command(flatten)]
        wanted: crate::find::Wanted,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Print how many entries more workers could run now, for an autoscaler
    Backlog {
        #[command(flatten)]
        of: Group,
    },
    /// Show a stream's newest entries
    Tail(crate::tail::Tail),
    /// Add an entry to a stream, or those of a file. Every group of the stream gets them
    Publish(crate::publish::Publish),
    /// List, show, export, replay or purge dead letters
    #[command(subcommand)]
    Dead(Dead),
    /// Make every process of a group stop reading and retrying
    Pause {
        #[command(flatten)]
        of: Group,
    },
    /// End a pause and a throttle, and close the breaker
    Resume {
        #[command(flatten)]
        of: Group,
    },
    /// Forget the entries that a group has lost to a trim, once they are repaired
    ClearLosses {
        #[command(flatten)]
        of: Group,
    },
    /// List the keys that wait, or limit one
    #[command(subcommand)]
    Key(crate::key::Key),
    /// Reset or remove a saved cursor
    #[command(subcommand)]
    Cursor(Cursor),
    /// List, show, cancel or send scheduled messages
    #[command(subcommand)]
    Scheduled(crate::schedule::Scheduled),
    /// List crons, fire one by hand, or remove one
    #[command(subcommand)]
    Cron(crate::schedule::Cron),
    /// Remove old entries, but none that anybody has pending or unread
    Trim(Trim),
    /// Say what endangers entries, and the fix
    Doctor {
        /// Exit with 1 if anything does
        #[arg(long)]
        check: bool,
    },
    /// Serve web pages that show and do all this
    Dashboard(Serve),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Any address but loopback needs a token
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    pub(crate) listen: String,
    /// The password that browsers must give, under any user name
    #[arg(long, env = "STREAMCTL_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// A host name to answer to, besides localhost and addresses
    #[arg(long, value_name = "NAME")]
    pub(crate) allow_host: Vec<String>,
    /// Refuse every change
    #[arg(long)]
    pub(crate) read_only: bool,
}

#[derive(Args)]
pub(crate) struct Group {
    pub(crate) stream: String,
    pub(crate) group: String,
}

#[derive(Args)]
pub(crate) struct Partition {
    /// Only this partition, from 0. An id is unique only within its partition
    #[arg(long, value_name = "NUMBER")]
    partition: Option<u32>,
}

impl Partition {
    pub(crate) fn of(&self, group: GroupAdmin) -> Result<GroupAdmin> {
        Ok(self.partition.map(|partition| group.partition(partition)).transpose()?.unwrap_or(group))
    }
}

#[derive(Args)]
#[command(group(clap::ArgGroup::new("window").required(true).multiple(true)))]
pub(crate) struct Trim {
    pub(crate) stream: String,
    /// Keep entries younger than this, such as 7d
    #[arg(long, group = "window", value_parser = duration, value_name = "AGE")]
    pub(crate) max_age: Option<Duration>,
    /// Keep this many of the newest entries
    #[arg(long, group = "window", value_name = "ENTRIES")]
    pub(crate) max_length: Option<u64>,
    /// Trim this group's dead letters, and not the stream
    #[arg(long, value_name = "GROUP")]
    pub(crate) dead: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Cursor {
    /// Move it, which also ends a halt at a gap
    Reset {
        stream: String,
        cursor: String,
        /// beginning, latest, or the id after which it goes on
        #[arg(long, value_parser = position)]
        to: std::option::Option<EntryId>,
    },
    /// Forget its gaps, once they are repaired
    ClearGaps { stream: String, cursor: String },
    /// Remove one that no process uses any more, so that it holds retention back no longer
    Remove { stream: String, cursor: String },
}

#[derive(Subcommand)]
pub(crate) enum Dead {
    /// One line for each, oldest first
    List {
        #[command(flatten)]
        choice: Choice,
        /// Count them by error
        #[arg(long)]
        by_error: bool,
        /// The most to show [default: 100, or all with --all or as JSON]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Every field of each
    Show {
        #[command(flatten)]
        choice: Choice,
        /// Print only the value of this field of the first, byte for byte
        #[arg(long, value_name = "FIELD")]
        raw: Option<String>,
    },
    /// One line of JSON for each, which `streamctl publish --file` takes
    Export {
        #[command(flatten)]
        choice: Choice,
    },
    /// Run them again, with their original ids and fresh attempts
    Replay {
        #[command(flatten)]
        choice: Choice,
        /// Give a field, or a member of the JSON in one, this value first
        #[arg(long, value_name = "NAME=VALUE", value_parser = crate::publish::pair)]
        set: Vec<(String, String)>,
        /// Remove a field, or a member of the JSON in one, first
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
        /// Also those that a group or a cursor on the dead-letter stream has not finished with
        #[arg(long)]
        force: bool,
    },
    /// Delete them for good
    Purge {
        #[command(flatten)]
        choice: Choice,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
        /// Also those that a group or a cursor on the dead-letter stream has not finished with
        #[arg(long)]
        force: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

impl Dead {
    pub(crate) fn correction(&self) -> Correction {
        let Self::Replay { set, unset, .. } = self else { return Correction::new() };
        set.iter()
            .fold(unset.iter().fold(Correction::new(), Correction::unset), |it, (name, value)| it.set(name, value))
    }

    pub(crate) fn choice(&self) -> &Choice {
        let (Self::List { choice, .. }
        | Self::Show { choice, .. }
        | Self::Export { choice }
        | Self::Replay { choice, .. }
        | Self::Purge { choice, .. }) = self;
        choice
    }
}

#[derive(Args)]
pub(crate) struct Choice {
    #[command(flatten)]
    pub(crate) of: Group,
    /// Original ids
    pub(crate) ids: Vec<EntryId>,
    #[command(flatten)]
    pub(crate) only: Partition,
    /// Every dead letter that no other option rules out
    #[arg(long, conflicts_with = "ids")]
    pub(crate) all: bool,
    /// exhausted, permanent, policy, undecodable, crashed, expired or cancelled
    #[arg(long, value_parser = reason)]
    reason: Option<DeadReason>,
    /// Text in the error, in any case
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// The whole error, exactly
    #[arg(long, value_name = "ERROR")]
    exact_error: Option<String>,
    /// Text in any field or header, in any case
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// The field, header or JSON member of this name is equal to this value
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::publish::pair)]
    field: Vec<(String, String)>,
    /// Text in the field or header of this name, in any case
    #[arg(long, value_name = "NAME=TEXT", value_parser = crate::publish::pair)]
    field_contains: Vec<(String, String)>,
    /// The idempotency key
    #[arg(long)]
    key: Option<String>,
    /// Dead for at least this long, such as 7d
    #[arg(long, value_parser = duration, value_name = "AGE")]
    older_than: Option<Duration>,
    /// Dead for less than this long
    #[arg(long, value_parser = duration, value_name = "AGE")]
    newer_than: Option<Duration>,
}

impl Choice {
    /// Returns `None` if nothing at all is said.
    pub(crate) fn filter(&self) -> Option<Filter> {
        fn and<T>(filter: Option<Filter>, value: Option<T>, narrow: fn(Filter, T) -> Filter) -> Option<Filter> {
            value.map(|value| narrow(filter.clone().unwrap_or_else(Filter::all), value)).or(filter)
        }
        let filter = and(self.all.then(Filter::all), Some(self.ids.clone()).filter(|ids| !ids.is_empty()), Filter::ids);
        let filter = and(and(filter, self.reason, Filter::reason), self.error.clone(), Filter::error);
        let filter = and(and(filter, self.key.clone(), Filter::key), self.older_than, Filter::older_than);
        let filter = and(and(filter, self.text.clone(), Filter::text), self.exact_error.clone(), Filter::exact_error);
        let equal = |filter, field| and(filter, Some(field), |filter, (name, value)| filter.field(name, value));
        let holding =
            |filter, field| and(filter, Some(field), |filter, (name, text)| filter.field_contains(name, text));
        let filter = self.field_contains.iter().cloned().fold(self.field.iter().cloned().fold(filter, equal), holding);
        and(filter, self.newer_than, Filter::newer_than)
    }
}

fn reason(word: &str) -> Result<DeadReason, &'static str> {
    dead_reason(word).ok_or("the reasons are exhausted, permanent, policy, undecodable, crashed, expired and cancelled")
}

fn state(name: &str) -> Result<PendingState, &'static str> {
    pending_state(name).ok_or("the states are held, waiting, deferred and set-aside")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    stream_runtime::__private::view::parse_duration(text)
        .map_err(|_| "write an age with its unit, such as 90s, 15m, 12h or 7d")
}

fn position(text: &str) -> Result<Option<EntryId>, &'static str> {
    match text.to_lowercase().as_str() {
        "beginning" => Ok(Some(EntryId::new(0, 0))),
        "latest" | "$" => Ok(None),
        id => id.parse().map(Some).map_err(|_| "write beginning, latest, or an id such as 1767225600000-0"),
    }
}
