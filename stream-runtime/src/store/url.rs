//! Reads a connection URL.
//!
//! A general URL parser takes neither a list of hosts nor a password as people paste it, with `/`, `#` or `@`
//! unescaped. No message here quotes the URL, since a mistyped one may hold its password anywhere.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::options::Credentials;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

impl Address {
    /// A node that this one has named. An empty host means this one's.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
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
pub(super) enum Layout {
    Single,
    Sentinel { name: String },
    Cluster,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub(super) layout: Layout,
    /// Never empty.
    pub(super) seeds: Vec<Address>,
    pub(super) database: u32,
    pub(super) tls: bool,
    pub(super) credentials: Option<Credentials>,
    pub(super) sentinel_credentials: Option<Credentials>,
}

const SCHEMES: &str = "start the URL with redis://, rediss://, redis+unix://, redis+sentinel:// or redis+cluster://";
const ESCAPE: &str = "write `@` as %40, `&` as %26 and `%` as %25 in a value after `?`";

pub(super) fn parse(url: &str) -> Result<Target, String> {
    let (scheme, rest) = url.trim().split_once("://").ok_or(SCHEMES)?;
    let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
    let (tls, kind) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
        ("redis", kind @ ("" | "unix" | "sentinel" | "cluster")) => (false, kind),
        ("rediss", kind @ ("" | "sentinel" | "cluster")) => (true, kind),
        ("unix", "") => (false, "unix"),
        _ => return Err(SCHEMES.into()),
    };
    let (login, rest) = rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
    if login.split_once('?').is_some_and(|(_, query)| query.contains("password=") || query.contains("pass=")) {
        return Err(ESCAPE.into());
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
        ("sentinel", ("", _)) => return Err("name the primary, as in redis+sentinel://host:26379/mymaster".into()),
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
    let (credentials, sentinel_credentials) = (
        credentials(settings.user, settings.password),
        credentials(settings.sentinel_user, settings.sentinel_password),
    );
    Ok(Target { layout, seeds, database, tls, credentials, sentinel_credentials })
}

#[derive(Default)]
struct Settings<'a> {
    user: &'a str,
    password: &'a str,
    sentinel_user: &'a str,
    sentinel_password: &'a str,
    database: &'a str,
}

impl<'a> Settings<'a> {
    fn set(&mut self, pair: &'a str) -> Result<(), String> {
        match pair.split_once('=').unwrap_or_default() {
            ("db", value) => self.database = value,
            ("user" | "username", value) => self.user = value,
            ("pass" | "password", value) => self.password = value,
            ("sentinel_user" | "sentinel_username", value) => self.sentinel_user = value,
            ("sentinel_password", value) => self.sentinel_password = value,
            // Other clients' URLs carry it, and it changes nothing that a user can see.
            ("protocol", _) => {}
            _ => {
                return Err(format!(
                    "after `?` come only db, user, password, sentinel_user and sentinel_password; {ESCAPE}"
                ));
            }
        }
        Ok(())
    }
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
            ("redis+cluster://h/1", "database 0"),
            ("redis+sentinel://h", "name the primary"),
            ("redis+sentinel://h/m?sentinel_password=a@hunter2", "%40"),
        ] {
            let problem = parse(url).unwrap_err();
            assert!(problem.contains(hint) && !problem.contains("hunter2"), "{url}: {problem}");
        }
    }
}
