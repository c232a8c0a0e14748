//! What a URL says, and links that say it again.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::admin::Filter;
use crate::admin::browse::Shelf;
use crate::entry::DeadReason;

const FILTERS: [&str; 4] = ["reason", "error", "key", "id"];

pub(super) struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    /// A form changes the line ends in its fields, so it carries names already encoded, in the one field `of`.
    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let parse = |text: &str| Vec::from_iter(form_urlencoded::parse(text.as_bytes()).into_owned());
        let pairs = parse(request.uri.query().unwrap_or_default()).into_iter();
        Ok(Self(pairs.flat_map(|pair| if pair.0 == "of" { parse(&pair.1) } else { vec![pair] }).collect()))
    }
}

pub(super) fn encode<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Query {
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    fn with(&self, keeps: impl Fn(&str) -> bool) -> String {
        encode(
            self.0
                .iter()
                .filter(|(name, value)| keeps(name) && !value.is_empty())
                .map(|(name, value)| (&**name, &**value)),
        )
    }

    pub(super) fn of_group(&self) -> String {
        self.with(|name| ["stream", "group"].contains(&name))
    }

    pub(super) fn of_filter(&self) -> String {
        self.with(|name| ["stream", "group"].contains(&name) || FILTERS.contains(&name))
    }

    pub(super) fn whole(&self) -> String {
        self.with(|_| true)
    }

    pub(super) fn conditions(&self) -> Vec<(&'static str, &str)> {
        FILTERS.into_iter().map(|name| (name, self.get(name))).filter(|(_, value)| !value.is_empty()).collect()
    }

    /// What cannot be read chooses nothing, and never everything.
    pub(super) fn filter(&self) -> Filter {
        let mut filter = Filter::all().error(self.get("error"));
        for (name, value) in self.conditions() {
            filter = match (name, DeadReason::from_word(value)) {
                ("reason", Some(reason)) => filter.reason(reason),
                ("reason", None) => return filter.ids([]),
                ("key", _) => filter.key(value),
                ("id", _) => filter.ids(value.parse().ok()),
                _ => filter,
            };
        }
        filter
    }

    pub(super) fn letters(&self) -> Vec<Shelf> {
        let shelf = |text: &str| text.split_once('_').and_then(|(lane, id)| lane.parse().ok().zip(id.parse().ok()));
        self.0.iter().filter(|(name, _)| name == "letter").filter_map(|(_, value)| shelf(value)).collect()
    }
}
