//! Reads a URL's query, and builds links that keep it.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::frame::Problem;
use crate::admin::browse::LetterPosition;
use crate::admin::filter::digest;
use crate::admin::{Correction, Filter};
use crate::entry::{DeadReason, EntryId};
use crate::operate::view::parse_age;

const GROUP: [&str; 2] = ["stream", "group"];
const FILTERS: [&str; 12] = [
    "text",
    "field",
    "equal",
    "reason",
    "error",
    "exact_error",
    "key",
    "id",
    "partition",
    "event_id",
    "since",
    "until",
];
/// With the filter, these say which page of a list is shown. `from` lists where the pages before it began.
const PAGING: [&str; 5] = ["state", "count", "at", "before", "from"];
/// The pages that an action may lead back to.
const PAGES: [&str; 8] = ["overview", "stream", "find", "group", "pending", "pending-entry", "dead", "letter"];
/// A list remembers this many pages to go back through, so that its URL stays short.
const MAX_EARLIER_PAGES: usize = 100;

#[derive(Clone)]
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

pub(super) fn pair(name: &str, value: &str) -> String {
    encode([(name, value)])
}

/// The part of a URL that names a partition, if there is one.
pub(super) fn in_partition(partition: &Option<u32>) -> String {
    partition.map(|partition| format!("&partition={partition}")).unwrap_or_default()
}

fn is_our_page(link: &str) -> bool {
    let is_encoded = |view: &str| view.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"%&=+*-._".contains(&byte));
    link.split_once('?').is_some_and(|(page, view)| PAGES.contains(&page) && is_encoded(view))
}

/// Gives each parameter a method of its name, so that a page cannot ask for one that does not exist.
macro_rules! parameters {
    ($($name:ident)+) => {
        $(pub(super) fn $name(&self) -> &str { self.get(stringify!($name).trim_start_matches("written_")) })+
    };
}

impl Query {
    parameters!(stream group q state count at before done job total action force kind value search set unset);
    parameters!(text field equal reason error exact_error key event_id since until written_id written_partition);

    fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    fn with(&self, keeps: impl Fn(&str) -> bool) -> String {
        let kept = self.0.iter().filter(|(name, value)| keeps(name) && !value.is_empty());
        encode(kept.map(|(name, value)| (&**name, &**value)))
    }

    pub(super) fn of_stream(&self) -> String {
        self.with(|name| name == "stream")
    }

    pub(super) fn of_group(&self) -> String {
        self.with(|name| GROUP.contains(&name))
    }

    pub(super) fn of_filter(&self) -> String {
        self.with(|name| GROUP.contains(&name) || FILTERS.contains(&name))
    }

    /// The filter, with its exact error replaced by this one.
    pub(super) fn with_exact_error(&self, error: &str) -> String {
        let others = self.with(|name| name != "exact_error" && (GROUP.contains(&name) || FILTERS.contains(&name)));
        format!("{others}&exact_error={}", digest(error))
    }

    pub(super) fn whole(&self) -> String {
        self.with(|name| !["done", "force"].contains(&name))
    }

    /// The parameter that leads a later page back to this one, which has this name.
    pub(super) fn here(&self, page: &str) -> String {
        let view = self.with(|name| [&GROUP[..], &FILTERS, &PAGING, &["q"]].iter().any(|names| names.contains(&name)));
        encode([("back", &*format!("{page}?{view}"))])
    }

    /// Where the operator has come from, if that is one of our pages.
    pub(super) fn back(&self) -> Option<&str> {
        Some(self.get("back")).filter(|link| is_our_page(link))
    }

    /// Where to go from a page with a problem: back, or else up.
    pub(super) fn way_out(&self, path: &str, referrer: Option<&str>) -> String {
        let page = path.rsplit('/').next().unwrap_or_default();
        let referrer = referrer.and_then(|url| url.get(url.split('?').next()?.rfind('/')? + 1..));
        let earlier = referrer.filter(|link| is_our_page(link) && link.split('?').next() != Some(page));
        let up = match page {
            _ if page == "stream" || self.stream().is_empty() => "overview".to_owned(),
            _ if page == "group" || self.group().is_empty() => format!("stream?{}", self.of_stream()),
            _ => format!("group?{}", self.of_group()),
        };
        self.back().or(earlier).map_or(up, str::to_owned)
    }

    /// Where the operator has come from, or else that page of the group.
    pub(super) fn back_or(&self, page: &str) -> String {
        self.back().map_or_else(|| format!("{page}?{}", self.of_group()), str::to_owned)
    }

    /// Links to the pages before and after this one in a list, whose pages begin at the value of `parameter`.
    pub(super) fn pager(&self, page: &str, parameter: &str, next: Option<String>) -> Pager {
        let view =
            self.with(|name| GROUP.contains(&name) || FILTERS.contains(&name) || ["state", "count"].contains(&name));
        let link = |starts: &[&str]| match starts.split_last() {
            Some((start, earlier)) => {
                let earlier = earlier[earlier.len().saturating_sub(MAX_EARLIER_PAGES)..].join("*");
                let from = Some(("from", &*earlier)).filter(|_| !earlier.is_empty());
                format!("{page}?{view}&{}", encode([(parameter, *start)].into_iter().chain(from)))
            }
            None => format!("{page}?{view}"),
        };
        let starts =
            Vec::from_iter(self.get("from").split('*').chain([self.get(parameter)]).filter(|it| !it.is_empty()));
        Pager {
            first: (starts.len() > 1).then(|| link(&[])),
            previous: starts.split_last().map(|(_, earlier)| link(earlier)),
            next: next.map(|next| link(&[&starts[..], &[&next]].concat())),
        }
    }

    pub(super) fn partition(&self) -> Result<Option<u32>, Problem> {
        let number = Some(self.get("partition").trim()).filter(|number| !number.is_empty());
        number.map(|number| number.parse().map_err(|_| Problem::missing("A partition is a number from 0."))).transpose()
    }

    pub(super) fn id(&self) -> Result<EntryId, Problem> {
        self.get("id").trim().parse().map_err(|_| Problem::missing("That is no entry id."))
    }

    pub(super) fn conditions(&self) -> Vec<(&'static str, &str)> {
        let value = |name| self.get(name).trim_matches(['\r', '\n']);
        FILTERS.into_iter().map(|name| (name, value(name))).filter(|(_, value)| !value.is_empty()).collect()
    }

    pub(super) fn has_bad_id(&self) -> bool {
        !self.get("id").is_empty() && self.id().is_err()
    }

    /// A condition that cannot be parsed chooses no letter, so that a typo never purges them all.
    pub(super) fn filter(&self) -> Filter {
        let mut filter = Filter::all();
        filter.error_digest = Some(self.exact_error().to_owned()).filter(|digest| !digest.is_empty());
        filter.last_letters = (!self.get("last").is_empty()).then(|| self.positions("last").into_iter().collect());
        let conditions = self.conditions();
        let text = conditions.iter().find(|(name, _)| *name == "text").map_or("", |(_, text)| text);
        for &(name, value) in &conditions {
            filter = match (name, DeadReason::from_word(value)) {
                ("reason", Some(reason)) => filter.reason(reason),
                ("reason", None) => return filter.ids([]),
                ("text", _) => filter.text(value),
                ("field", _) if self.equal().is_empty() => filter.field_contains(value.trim(), text),
                ("field", _) => filter.field(value.trim(), text.replace("\r\n", "\n")),
                ("equal", _) if self.field().is_empty() => return filter.ids([]),
                ("error", _) => filter.error(value),
                ("key", _) => filter.key(value.replace("\r\n", "\n")),
                ("id", _) => filter.ids(self.id().ok()),
                ("event_id", _) => filter.event_id(value),
                ("since" | "until", _) => match parse_age(value) {
                    Ok(age) if name == "since" => filter.newer_than(age),
                    Ok(age) => filter.older_than(age),
                    Err(_) => return filter.ids([]),
                },
                _ => filter,
            };
        }
        filter
    }

    /// The filter of a search for entries, in which a field always has to be equal. An error says what to type.
    pub(super) fn entry_filter(&self) -> Result<Filter, &'static str> {
        if self.conditions().is_empty() {
            return Err("Say what to find: a text, a field and its value, an id, or a time.");
        } else if self.has_bad_id() {
            return Err("That is no id. One looks like 1767225600000-0.");
        } else if [self.since(), self.until()].iter().any(|time| !time.is_empty() && parse_age(time).is_err()) {
            return Err("Write an age such as 90m or 2d, or a time in UTC such as 2026-01-31T09:00.");
        } else if !self.field().is_empty() && self.text().is_empty() {
            return Err("Give the value that the field must have.");
        }
        let equal = (!self.field().is_empty()).then(|| ("equal".to_owned(), "1".to_owned()));
        Ok(Self(equal.into_iter().chain(self.0.clone()).collect()).filter())
    }

    /// `set` has a line `NAME=VALUE` for each, and `unset` names with commas between them.
    pub(super) fn correction(&self) -> Result<Correction, Problem> {
        let names = self.unset().split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut lines = self.set().lines().filter(|line| !line.trim().is_empty());
        lines.try_fold(names.fold(Correction::new(), Correction::unset), |correction, line| {
            let (name, value) = line
                .split_once('=')
                .ok_or(Problem::missing("Write each change as NAME=VALUE, on a line of its own."))?;
            Ok(correction.set(name, value))
        })
    }

    pub(super) fn letters(&self) -> Vec<LetterPosition> {
        self.positions("letter")
    }

    fn positions(&self, parameter: &str) -> Vec<LetterPosition> {
        let position = |text: &str| text.split_once('_').and_then(|(lane, id)| lane.parse().ok().zip(id.parse().ok()));
        let all = self.0.iter().filter(|(name, _)| name == parameter).filter_map(|(_, value)| position(value));
        Vec::from_iter(std::collections::BTreeSet::from_iter(all))
    }
}

/// What `pager.html` shows.
#[derive(Default)]
pub(super) struct Pager {
    pub(super) first: Option<String>,
    pub(super) previous: Option<String>,
    pub(super) next: Option<String>,
}
