//! Reads a connection URL.
//!
//! A general URL parser takes neither a list of hosts nor a password as people paste it, with `/`, `#` or `@`
//! unescaped. No message here quotes the URL, since a mistyped one may hold its password anywhere.

mod settings;

use std::fmt;

use percent_encoding::percent_decode_str;

use self::settings::{ESCAPE, RECHECK_AFTER, Settings};
use super::options::Credentials;
use super::replicas::Durability;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

impl Address {
    /// A node that this one has named. An empty host means this one's.
    pub(in crate::store) fn neighbour(&self, host: &str, port: u16) -> Self {
        match (self, host) {
            (Self::Tcp(own, _), "" | "?") => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum Layout {
    Single,
    Sentinel { name: String },
    Cluster,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) struct Target {
    pub(in crate::store) layout: Layout,
    /// Never empty.
    pub(in crate::store) seeds: Vec<Address>,
    pub(in crate::store) database: u32,
    pub(in crate::store) tls: bool,
    pub(in crate::store) prefix: String,
    pub(in crate::store) durability: Durability,
    pub(in crate::store) credentials: Option<Credentials>,
    pub(in crate::store) sentinel_credentials: Option<Credentials>,
}

const SCHEMES: &str = "start the URL with redis://, rediss://, redis+unix://, redis+sentinel:// or redis+cluster://";
const REWRITE: &str = "`host:6379,password=secret,ssl=true` and `redis-cli -h host -a secret --tls` are written \
                       rediss://:secret@host:6379";
const SENTINEL: &str = "name the primary, as in redis+sentinel://host:26379/mymaster";

pub(in crate::store) fn parse(url: &str) -> Result<Target, String> {
    let (scheme, rest) = unquoted(url.trim()).split_once("://").ok_or_else(|| format!("{SCHEMES}; {REWRITE}"))?;
    let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
    let (tls, kind) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
        ("redis", kind @ ("" | "unix" | "sentinel" | "cluster")) => (false, kind),
        ("rediss", kind @ ("" | "sentinel" | "cluster")) => (true, kind),
        ("unix", "") => (false, "unix"),
        ("tcp", "") => (false, ""),
        ("tls", "") => (true, ""),
        _ if scheme.contains("sentinel") => return Err(SENTINEL.into()),
        _ => return Err(SCHEMES.into()),
    };
    let (login, rest) = rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
    // The `@` was inside a password after the host, so what follows it is no host and must never be shown as one.
    let has_password =
        |text: &str| ["password=", "pass=", "auth="].iter().any(|name| text.to_lowercase().contains(name));
    if login.split_once('?').is_some_and(|(_, query)| has_password(query)) {
        return Err(ESCAPE.into());
    }
    if login.to_lowercase().contains(",password=") {
        return Err(REWRITE.into());
    }
    if rest.ends_with("#insecure") {
        return Err(RECHECK_AFTER.into());
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (seeds, path) = if kind == "unix" {
        (vec![socket(rest)?], "")
    } else {
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let port = if kind == "sentinel" { 26379 } else { 6379 };
        (hosts.split(',').map(|host| address(host.trim(), port)).collect::<Result<_, _>>()?, path.trim_end_matches('/'))
    };
    let (layout, database) = match (kind, path.split_once('/').unwrap_or((path, ""))) {
        ("sentinel", ("", _)) => return Err(SENTINEL.into()),
        ("sentinel", (name, database)) => (Layout::Sentinel { name: text(name) }, database),
        ("cluster", _) => (Layout::Cluster, path),
        _ if seeds.len() > 1 => return Err("several hosts need redis+cluster:// or redis+sentinel://".into()),
        _ => (Layout::Single, path),
    };

    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let mut settings = Settings { user, password, database, ..Settings::default() };
    query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| settings.set(pair))?;
    let database = match settings.database {
        "" => 0,
        number => number.parse().map_err(|_| "the database must be a number, as in redis://host:6379/0")?,
    };
    if database != 0 && layout == Layout::Cluster {
        return Err("a Cluster has only database 0; remove the number from the URL".into());
    }
    let tls = match settings.tls {
        Some(false) if tls => return Err("the URL both asks for TLS and turns it off; remove one".into()),
        Some(true) if kind == "unix" => return Err("a Unix socket has no TLS; remove that from the URL".into()),
        asked => asked.unwrap_or(tls),
    };
    let is_lone_word = !login.is_empty() && settings.user == login && settings.password.is_empty();
    let sentinel_credentials = credentials(settings.sentinel_user, settings.sentinel_password);
    let credentials = match is_lone_word {
        true => credentials("", login).map(|word| Credentials { may_be_user: true, ..word }),
        false => credentials(settings.user, settings.password),
    };
    Ok(Target {
        layout,
        seeds,
        database,
        tls,
        prefix: text(settings.prefix),
        durability: settings.durability,
        credentials,
        sentinel_credentials,
    })
}

/// An environment file often keeps the quotes that a shell would have removed.
fn unquoted(url: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| url.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(url)
}

fn credentials(user: &str, password: &str) -> Option<Credentials> {
    let decode = |part| percent_decode_str(part).collect::<Vec<u8>>();
    match (user, password) {
        ("", "") => None,
        ("", _) => Some(Credentials::password(decode(password))),
        _ => Some(Credentials::new(decode(user), decode(password))),
    }
}

fn text(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn socket(path: &str) -> Result<Address, &'static str> {
    (!path.is_empty()).then(|| Address::Unix(text(path))).ok_or("name the socket, as in redis+unix:///run/redis.sock")
}

fn address(written: &str, default_port: u16) -> Result<Address, &'static str> {
    let (host, port) = match written.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':')),
        None => written.split_once(':').map_or((written, None), |(host, port)| (host, Some(port))),
    };
    // Errors name the host, so nothing else may pass for one.
    if !host.chars().all(|letter| letter.is_alphanumeric() || ".-_:%".contains(letter)) {
        return Err(REWRITE);
    }
    let port = port.map_or(Ok(default_port), str::parse);
    match port {
        Err(_) => {
            Err("the port must be a number up to 65535, and a password ends with `@`: redis://:password@host:6379")
        }
        Ok(_) if host.is_empty() => Err("the URL names no host; write one as in redis://127.0.0.1:6379"),
        Ok(port) => Ok(Address::Tcp(host.to_owned(), port)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_escaped_or_pasted_as_it_is() {
        for url in ["redis://ann:p@s/s?#:w@h", " REDIS://ann:p%40s%2Fs%3F%23%3Aw@h:6379/\n"] {
            let target = parse(url).unwrap();
            assert_eq!(target.credentials, Some(Credentials::new("ann", "p@s/s?#:w")));
            assert_eq!(target.seeds, [Address::Tcp("h".into(), 6379)]);
        }
    }

    #[test]
    fn every_topology_has_its_url() {
        let sentinel = parse("rediss+sentinel://:pw@a,[::1]:1/main/3?sentinel_password=s").unwrap();
        assert_eq!(sentinel.seeds, [Address::Tcp("a".into(), 26379), Address::Tcp("::1".into(), 1)]);
        assert_eq!(
            (sentinel.layout, sentinel.database, sentinel.tls),
            (Layout::Sentinel { name: "main".into() }, 3, true)
        );
        assert_eq!(sentinel.sentinel_credentials, Some(Credentials::password("s")));
        assert_eq!(parse("redis+cluster://a:1,b:2").unwrap().layout, Layout::Cluster);
        let unix = parse("redis+unix:///run/a@b.sock?db=2").unwrap();
        assert_eq!((unix.seeds, unix.database), (vec![Address::Unix("/run/a@b.sock".into())], 2));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, hint) in [
            ("localhost:6379", "start the URL"),
            ("http://:hunter2@h", "start the URL"),
            ("redis://ann:hunter2", "ends with `@`"),
            ("redis://:hunter2@", "no host"),
            ("redis://:hunter2@h/x", "database"),
            ("redis://a,b", "several hosts"),
            ("redis://h?hunter2", "after `?`"),
            ("h:6380,password=hunter2,ssl=True", "rediss://:secret@host"),
            ("redis://h:6380,password=hunter2", "rediss://:secret@host"),
            ("redis+cluster://h:6380,Password=a@hunter2", "rediss://:secret@host"),
            ("redis-cli -h h -a hunter2", "rediss://:secret@host"),
            ("redis://h -a hunter2", "rediss://:secret@host"),
            ("redis://h?auth=a@hunter2", "%40"),
            ("redis-sentinel://hunter2@h#main", "name the primary"),
            ("rediss://:hunter2@h/#insecure", "insecure_skip_tls_verification"),
            ("rediss://:hunter2@h?ssl_cert_reqs=none", "insecure_skip_tls_verification"),
            ("redis://:hunter2@h?socket_timeout=5", "tunes another client"),
            ("redis://h?ssl=hunter2", "true or false"),
            ("redis://h?replicas=hunter2", "auto or a number"),
            ("redis://h?fsync=always", "true or false"),
            ("rediss://:hunter2@h?ssl=false", "remove one"),
            ("redis+cluster://h/1", "database 0"),
            ("redis+sentinel://h", "name the primary"),
            ("redis+sentinel://h/m?sentinel_password=a@hunter2", "%40"),
        ] {
            let problem = parse(url).unwrap_err();
            assert!(problem.contains(hint) && !problem.contains("hunter2"), "{url}: {problem}");
        }
    }
}
