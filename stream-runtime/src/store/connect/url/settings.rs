//! The part of a URL after `?`, as this and other clients write it.

use crate::store::connect::replicas::Durability;

pub(super) const ESCAPE: &str = "write `@` as %40, `&` as %26 and `%` as %25 in a value after `?`";
pub(super) const RECHECK_AFTER: &str = "a URL cannot say which certificates to trust; remove that, and use `ca_certificate`, \
    `pinned_certificate` or `insecure_skip_tls_verification` of `ConnectOptions`, or --cacert, --pinned-cert or \
    --insecure of streamctl";

#[derive(Default)]
pub(super) struct Settings<'a> {
    pub(super) user: &'a str,
    pub(super) password: &'a str,
    pub(super) sentinel_user: &'a str,
    pub(super) sentinel_password: &'a str,
    pub(super) database: &'a str,
    pub(super) prefix: &'a str,
    pub(super) tls: Option<bool>,
    pub(super) durability: Durability,
}

impl<'a> Settings<'a> {
    pub(super) fn set(&mut self, pair: &'a str) -> Result<(), String> {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        match name.to_ascii_lowercase().replace('_', "").as_str() {
            "db" | "database" => self.database = value,
            "user" | "username" => self.user = value,
            "pass" | "password" | "auth" => self.password = value,
            "sentineluser" | "sentinelusername" => self.sentinel_user = value,
            "sentinelpassword" => self.sentinel_password = value,
            "prefix" | "keyprefix" => self.prefix = value,
            "ssl" | "tls" => {
                self.tls = Some(
                    switch(value)
                        .ok_or("`ssl` and `tls` take true or false; or start the URL with rediss:// for TLS")?,
                )
            }
            "fsync" => self.durability.fsync = switch(value).ok_or("`fsync` takes true or false")?,
            "replicas" if value.eq_ignore_ascii_case("auto") => self.durability.replicas = None,
            "replicas" => {
                self.durability.replicas =
                    Some(value.parse().map_err(|_| "`replicas` takes auto or a number, and 0 turns it off")?)
            }
            // Other clients' URLs carry it, and it changes nothing that a user can see.
            "protocol" => {}
            unknown => return Err(advice(unknown)),
        }
        Ok(())
    }
}

fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The name is never quoted, since it may be the rest of a password that holds a `&`.
fn advice(unknown: &str) -> String {
    let is_about = |words: &[&str]| words.iter().any(|word| unknown.contains(word));
    if is_about(&["ssl", "tls", "cert", "verify", "insecure"]) {
        RECHECK_AFTER.to_owned()
    } else if is_about(&["master", "sentinel"]) {
        "name the primary in the path, as in redis+sentinel://host:26379/mymaster".to_owned()
    } else if is_about(&["timeout", "pool", "conn", "retr", "health", "client", "decode", "keepalive", "family"]) {
        "the URL has a setting that tunes another client, such as a timeout or a pool size; remove it".to_owned()
    } else {
        format!(
            "after `?` come only db, prefix, replicas, fsync, user, password, sentinel_user, sentinel_password \
             and tls; {ESCAPE}"
        )
    }
}
