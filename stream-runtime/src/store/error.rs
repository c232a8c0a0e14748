use std::fmt;

use super::connect::url::Address;
use crate::Error;
use crate::support::text;

/// The codes that we act on, as they also appear inside a script's error on Redis 6.2.
const CODES: [&str; 7] = ["NOGROUP", "WRONGTYPE", "OOM", "READONLY", "NOPERM", "NOREPLICAS", "MISCONF"];
/// Refusals that come as a plain `ERR`, and the codes that we give them.
const WITHOUT_A_CODE: [(&str, &str); 3] = [
    ("ERR max number of clients", "MAXCLIENTS"),
    ("ERR Protocol error: unauthenticated", "NOAUTH"),
    ("ERR CROSSSLOT", "CROSSSLOT"),
];
/// Redis gives these before it runs a command, and they end without anybody's help. `NOAUTH` is among them since it
/// means an expired token here, and a new connection logs in again. All others last, such as `OOM`, `MISCONF`,
/// `NOPERM` and `WRONGTYPE`.
const TEMPORARY: &str = "LOADING BUSY READONLY MASTERDOWN NOREPLICAS UNBLOCKED REDIRECT CLUSTERDOWN TRYAGAIN MOVED ASK \
                         MAXCLIENTS NOAUTH";
/// Inside a script an ACL's refusal is a plain `ERR`, in the words of Redis 7.2 and of earlier versions.
const DENIED_IN_SCRIPT: [&str; 2] = ["ACL failure in script", "The user executing the script"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    /// No connection came about, so nothing was sent.
    Unreachable,
    /// The server answers, and will go on refusing us until somebody changes a setting.
    Rejected,
    /// A stream has another number of partitions.
    PartitionCountDiffers,
    /// The connection failed or fell silent. The command may have run.
    Broken,
    /// The command has run, but too few replicas have confirmed it.
    Unconfirmed,
    /// An error reply with this first word.
    Refused(String),
}

#[derive(Clone, Debug)]
pub(crate) struct StoreError {
    pub(super) address: Address,
    pub(crate) cause: Cause,
    pub(super) message: String,
}

impl StoreError {
    pub(super) fn new(address: &Address, cause: Cause, message: impl fmt::Display) -> Self {
        Self { address: address.clone(), cause, message: message.to_string() }
    }

    pub(super) fn from_reply(address: &Address, line: &str) -> Self {
        let first = line.split(' ').next().unwrap_or_default();
        let within = || line.split([' ', '-']).find(|word| CODES.contains(word));
        let code = if line.starts_with("ERR Error running script") { within().unwrap_or(first) } else { first };
        let code = WITHOUT_A_CODE.iter().find(|(start, _)| line.starts_with(start)).map_or(code, |(_, code)| code);
        // Redis quotes the arguments of a command that it does not know, and they may be a payload.
        let said = line.split(", with args beginning").next().unwrap_or_default();

        // A proxy may quote the AUTH that renews a login. Redis itself writes `<password>` there.
        let may_quote_password = said.contains("AUTH ") && code != "NOAUTH" && !said.contains("<password>");
        let said = if may_quote_password { code } else { said };
        let advice = match code {
            "NOAUTH" => "; give the password, as in redis://:password@host",
            _ if code == "NOPERM" || DENIED_IN_SCRIPT.iter().any(|words| said.contains(words)) => {
                "; grant this user what the manual's page on connecting lists"
            }
            "WRONGTYPE" => {
                "; a key of another type has the name of the stream or of a companion key: rename or delete it"
            }
            "ERR" if said.to_lowercase().contains("ssubscribe") || said.to_lowercase().contains("spublish") => {
                "; sharded channels need Redis 7"
            }
            "OOM" => "; free memory on the server or raise its `maxmemory`",
            "TRYAGAIN" => "; this ends once the slot has migrated",
            "MAXCLIENTS" => "; close other connections or raise the server's `maxclients`",
            "NOREPLICAS" => "; fewer replicas are in step than `min-replicas-to-write` asks for",
            "READONLY" => "; unless a failover is under way, connect to the primary",
            _ => "",
        };
        Self::new(
            address,
            Cause::Refused(code.to_owned()),
            text::cut(said.trim_end_matches('.').to_owned(), 400) + advice,
        )
    }

    /// The same error, for a step whose earlier commands have run.
    pub(crate) fn in_doubt(self) -> Self {
        Self { cause: Cause::Broken, ..self }
    }

    pub(crate) fn code(&self) -> &str {
        if let Cause::Refused(code) = &self.cause { code } else { "" }
    }

    /// The node that `MOVED <slot> <host>:<port>` or `ASK` points to.
    pub(super) fn redirection(&self) -> Option<Address> {
        matches!(self.code(), "MOVED" | "ASK").then_some(())?;
        let (host, port) = self.message.split(' ').nth(2)?.rsplit_once(':')?;
        Some(self.address.neighbour(host, port.parse().ok()?))
    }

    /// Whether another connection, perhaps to another node, is needed to get past it.
    pub(crate) fn needs_reconnect(&self) -> bool {
        self.cause != Cause::Unconfirmed
            && matches!(
                self.code(),
                "" | "READONLY" | "UNBLOCKED" | "MASTERDOWN" | "CLUSTERDOWN" | "NOAUTH" | "REDIRECT"
            )
    }

    /// Whether the command certainly did not run, and may well succeed in a moment.
    pub(crate) fn is_temporary(&self) -> bool {
        self.cause == Cause::Unreachable || TEMPORARY.split(' ').any(|code| code == self.code())
    }

    /// Whether the same command may well succeed in a moment, though it may have run already.
    pub(crate) fn is_transient(&self) -> bool {
        self.is_temporary() || self.may_have_run()
    }

    pub(crate) fn may_have_run(&self) -> bool {
        matches!(self.cause, Cause::Broken | Cause::Unconfirmed)
    }

    /// Whether the server refused the command for having several keys, and would take them one at a time.
    pub(crate) fn wants_one_key(&self) -> bool {
        matches!(self.code(), "TRYAGAIN" | "CROSSSLOT")
    }

    /// Whether it is part of a Cluster's normal work.
    pub(crate) fn is_redirection_or_migration(&self) -> bool {
        matches!(self.code(), "MOVED" | "ASK" | "TRYAGAIN")
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}: {}", self.address, self.message)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error.cause {
            Cause::PartitionCountDiffers => Self::Partitions { problem: error.message },
            _ => Self::Redis {
                transient: error.is_transient(),
                may_have_been_published: false,
                address: error.address.to_string(),
                problem: error.message,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(line: &str) -> StoreError {
        StoreError::from_reply(&Address::Tcp("here".into(), 1), line)
    }

    #[test]
    fn a_code_is_found_inside_an_old_servers_script_error() {
        assert_eq!(
            reply("ERR Error running script (call to f_1): @user_script:1: -READONLY You can't").code(),
            "READONLY"
        );
        assert_eq!(reply("ERR no such key OOM").code(), "ERR");
    }

    #[test]
    fn only_refusals_that_end_by_themselves_are_passing() {
        for (line, is_temporary) in [
            ("NOREPLICAS Not enough good replicas to write.", true),
            ("ERR Error running script (call to f_1): @user_script:1: -NOREPLICAS Not enough good replicas", true),
            ("ERR max number of clients + cluster connections reached", true),
            ("ERR Protocol error: unauthenticated multibulk length", true),
            ("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)", true),
            ("MISCONF Errors writing to the AOF file: No space left on device", false),
            ("OOM command not allowed when used memory > 'maxmemory'.", false),
            ("BUSYGROUP Consumer Group name already exists", false),
        ] {
            assert_eq!(reply(line).is_temporary(), is_temporary, "{line}");
        }
    }

    #[test]
    fn a_redirection_without_a_host_stays_on_this_one() {
        assert_eq!(reply("ASK 1 :7001").redirection(), Some(Address::Tcp("here".into(), 7001)));
        assert_eq!(reply("MOVED 1 ::1:7001").redirection(), Some(Address::Tcp("::1".into(), 7001)));
    }
}
