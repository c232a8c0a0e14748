//! Reads and checks what stands between the attribute's parentheses.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attribute {
    Stream,
    Channel,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Name,
    /// It takes no value.
    Flag,
    /// A number, with the least value that is allowed.
    Number(u64),
    /// A duration, with the least value that is allowed in milliseconds.
    Duration(u128),
    Timeout,
    Start,
    Rate,
    Expression,
    /// A field of the payload, or a function of it.
    Key,
}

/// Each option with a value to show in messages.
const STREAM_OPTIONS: &[(&str, Kind, &str)] = &[
    ("stream", Kind::Name, "\"orders\""),
    ("group", Kind::Name, "\"workers\""),
    ("max_retries", Kind::Number(0), "5"),
    ("idle", Kind::Duration(100), "\"60s\""),
    ("retry", Kind::Expression, "Exponential::default()"),
    ("alert_after", Kind::Number(1), "3"),
    ("alert_age", Kind::Duration(100), "\"5m\""),
    ("retention", Kind::Expression, "Retention::new().max_length(1000)"),
    ("dead_letter_retention", Kind::Expression, "Retention::new().max_length(1000)"),
    ("timeout", Kind::Timeout, "\"30m\""),
    ("concurrency", Kind::Number(1), "16"),
    ("start", Kind::Start, "\"latest\""),
    ("codec", Kind::Expression, "Json::field(\"payload\")"),
    ("dead_letter", Kind::Name, "\"orders:dead\""),
    ("idempotency_key", Kind::Key, "\"order_id\""),
    ("batch", Kind::Number(1), "100"),
    ("noack", Kind::Flag, ""),
    ("cursor", Kind::Name, "\"projection\""),
    ("stop_on_gap", Kind::Flag, ""),
    ("skip_gaps", Kind::Flag, ""),
    ("dedupe", Kind::Duration(1), "\"24h\""),
    ("inbox_window", Kind::Duration(1000), "\"30d\""),
    ("partitions", Kind::Number(1), "8"),
    ("order_by", Kind::Key, "\"account_id\""),
    ("batch_wait", Kind::Duration(0), "\"500ms\""),
    ("expire", Kind::Duration(1), "\"5m\""),
    ("cron", Kind::Name, "\"0 3 * * *\""),
    ("zone", Kind::Name, "\"Europe/Oslo\""),
    ("rate", Kind::Rate, "\"100/s\""),
    ("breaker", Kind::Number(1), "5"),
    ("limit", Kind::Name, "\"smtp\""),
    ("weight", Kind::Number(1), "9"),
    ("fair_by", Kind::Key, "\"tenant\""),
    ("key", Kind::Key, "\"tenant\""),
    ("key_concurrency", Kind::Number(1), "2"),
    ("key_rate", Kind::Rate, "\"5/s\""),
    ("key_breaker", Kind::Number(1), "5"),
    ("total_concurrency", Kind::Number(1), "8"),
    ("debounce", Kind::Duration(1), "\"2s\""),
    ("debounce_max", Kind::Duration(1), "\"30s\""),
    ("redact", Kind::Expression, "[\"email\"]"),
];

const CHANNEL_OPTIONS: &[(&str, Kind, &str)] = &[
    ("channel", Kind::Name, "\"prices\""),
    ("pattern", Kind::Name, "\"prices.*\""),
    ("sharded", Kind::Flag, ""),
    ("buffer", Kind::Number(1), "1000"),
    ("alert_after", Kind::Number(1), "3"),
    ("timeout", Kind::Timeout, "\"30m\""),
    ("codec", Kind::Expression, "Json::field(\"payload\")"),
];

const FOR_KEYS: &[&str] = &["key", "key_concurrency", "key_rate", "key_breaker", "debounce"];

/// An option, those that cannot go with it, and why.
const CONFLICTS: &[(&str, &[&str], &str)] = &[
    ("cursor", &["group", "noack"], "a cursor reads without a group"),
    ("cursor", &["concurrency", "batch"], "a cursor runs one entry at a time"),
    ("noack", &["max_retries", "retry", "alert_after"], "nothing is retried"),
    ("noack", &["dead_letter", "dead_letter_retention", "expire"], "nothing is dead-lettered"),
    ("cron", &["partitions"], "a cron adds to one stream"),
    ("noack", &["idle"], "nothing is pending, so nothing is taken over"),
    ("noack", &["dedupe", "order_by"], "nothing is settled in Redis"),
    ("cursor", &["partitions", "order_by"], "a cursor runs one stream in order; use a group with `order_by`"),
    ("partitions", &["dead_letter"], "each partition has its dead letters in its own slot"),
    ("noack", &["breaker", "fair_by"], "an entry that has been read cannot wait in Redis"),
    ("cursor", &["breaker", "fair_by"], "a cursor cannot pass over an entry"),
    ("fair_by", &["order_by"], "taking turns changes the order of entries"),
    ("fair_by", &["batch"], "keys take turns one entry at a time"),
    ("order_by", &["key"], "`order_by` names the key already"),
    ("fair_by", &["key"], "`fair_by` names the key already"),
    ("noack", FOR_KEYS, "an entry that has been read cannot wait in Redis"),
    ("cursor", FOR_KEYS, "a cursor cannot pass over an entry"),
    ("cursor", &["total_concurrency"], "a cursor runs one entry at a time"),
    ("skip_gaps", &["stop_on_gap"], "one goes on where the other halts"),
    ("channel", &["pattern"], "a handler has one subscription"),
    ("pattern", &["sharded"], "Redis has no patterns for sharded channels"),
];

/// Settings that people try to write in the attribute, and where each really belongs.
const ELSEWHERE: &[(&[&str], &str)] = &[
    (
        &["consumer", "consumer_name"],
        "each process names itself; to choose the name, call the builder's `.consumer_name(..)`",
    ),
    (&["url", "redis", "redis_url"], "give the URL to `Runtime::builder`"),
    (
        &["read_ahead", "read_ahead_bytes", "sweep_interval", "sweep_page_size", "sweep_share"],
        "set it with the builder's `.configure(..)`",
    ),
];

pub(crate) struct Setting {
    pub(crate) name: Ident,
    /// An expression. For a key it is the path of a function, or that of a field with a dot before it.
    pub(crate) value: TokenStream,
    pub(crate) span: Span,
    kind: Kind,
}

impl Setting {
    /// Whether `Options` has a setter for it. The others belong to the payload's type.
    pub(crate) fn has_setter(&self) -> bool {
        self.kind != Kind::Key && self.name != "codec"
    }

    pub(crate) fn is_field(&self) -> bool {
        matches!(self.value.clone().into_iter().next(), Some(TokenTree::Punct(first)) if first.as_char() == '.')
    }
}

pub(crate) struct Options {
    pub(crate) attribute: Attribute,
    pub(crate) settings: Vec<Setting>,
}

impl Options {
    pub(crate) fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let mut options = Self { attribute, settings: Vec::new() };
        let parse_all = |input: ParseStream<'_>| {
            while !input.is_empty() {
                let setting = options.setting(input)?;
                options.settings.push(setting);
                if !input.is_empty() {
                    input
                        .parse::<Token![,]>()
                        .map_err(|error| Error::new(error.span(), "put a comma between options"))?;
                }
            }
            Ok(())
        };
        parse_all.parse2(tokens)?;
        options.check()?;
        Ok(options)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    fn known(&self) -> &'static [(&'static str, Kind, &'static str)] {
        match self.attribute {
            Attribute::Stream => STREAM_OPTIONS,
            Attribute::Channel => CHANNEL_OPTIONS,
        }
    }

    fn setting(&self, input: ParseStream<'_>) -> Result<Setting> {
        let (first, _, example) = self.known()[0];
        let unnamed =
            |error: Error| Error::new(error.span(), format!("options have names, as in `{first} = {example}`"));
        let name: Ident = input.parse().map_err(unnamed)?;
        let &(_, kind, example) =
            self.known().iter().find(|(known, ..)| name == known).ok_or_else(|| self.unknown(&name))?;
        if self.get(&name.to_string()).is_some() {
            return Err(Error::new(name.span(), format!("`{name}` is given twice; remove one")));
        }
        if kind == Kind::Flag {
            return match input.peek(Token![=]) {
                true => {
                    Err(Error::new(name.span(), format!("`{name}` takes no value; write it alone, or leave it out")))
                }
                false => Ok(Setting { span: name.span(), name, value: TokenStream::new(), kind }),
            };
        }
        if input.parse::<Token![=]>().is_err() || input.is_empty() || input.peek(Token![,]) {
            return Err(Error::new(name.span(), format!("`{name}` needs a value, as in `{name} = {example}`")));
        }
        let expression: Expr = input.parse()?;
        let value = value(kind, &expression, example)
            .map_err(|problem| Error::new_spanned(&expression, format!("`{name}` {problem}")))?;
        Ok(Setting { name, value, span: syn::spanned::Spanned::span(&expression), kind })
    }

    fn unknown(&self, name: &Ident) -> Error {
        if STREAM_OPTIONS.iter().chain(CHANNEL_OPTIONS).any(|(known, ..)| name == known) {
            let why = match self.attribute {
                Attribute::Stream => "it is an option of `#[channel_handler]`",
                Attribute::Channel => {
                    "Redis keeps no messages, so they run one at a time, and a failure leads to a `Resync`"
                }
            };
            return Error::new(name.span(), format!("`{name}` does not apply here: {why}; remove it"));
        }
        if let Some((_, place)) = ELSEWHERE.iter().find(|(names, _)| names.iter().any(|known| name == known)) {
            return Error::new(name.span(), format!("`{name}` is no option of the attribute: {place}"));
        }
        let (written, names) = (name.to_string(), self.known().iter().map(|(known, ..)| *known));
        let likeness = |known: &str| {
            if known.contains(&written) { 0.9 } else { strsim::jaro(&written, known) }
        };
        let closest = names.clone().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|it| likeness(it) > 0.75);
        let hint = match closest.or_else(|| names.clone().find(|known| written.ends_with(known))) {
            Some(closest) => format!("the closest is `{closest}`"),
            None => format!("the options are {}", names.collect::<Vec<_>>().join(", ")),
        };
        Error::new(name.span(), format!("unknown option `{name}`; {hint}"))
    }

    fn check(&self) -> Result<()> {
        for (option, others, why) in CONFLICTS.iter().filter(|(option, ..)| self.get(option).is_some()) {
            if let Some(Setting { name, .. }) = others.iter().find_map(|other| self.get(other)) {
                return Err(Error::new(name.span(), format!("`{name}` cannot go with `{option}`: {why}; remove one")));
            }
        }
        let about_gaps = self.get("stop_on_gap").or(self.get("skip_gaps"));
        if let Some(Setting { name, .. }) = about_gaps.filter(|_| self.get("cursor").is_none()) {
            return Err(Error::new(name.span(), format!("only a `cursor` has gaps; remove `{name}`")));
        }
        let has_key = ["key", "order_by", "fair_by"].iter().any(|name| self.get(name).is_some());
        if let Some(Setting { name, .. }) = FOR_KEYS.iter().find_map(|name| self.get(name)).filter(|_| !has_key) {
            return Err(Error::new(name.span(), format!("`{name}` needs a key; add one such as `key = \"tenant\"`")));
        }
        for (option, needed) in
            [("zone", "cron"), ("debounce_max", "debounce"), ("batch_wait", "batch"), ("weight", "limit")]
        {
            if let Some(Setting { name, .. }) = self.get(option).filter(|_| self.get(needed).is_none()) {
                return Err(Error::new(
                    name.span(),
                    format!("`{option}` is for a `{needed}`; add one, or remove this"),
                ));
            }
        }
        let required: &[&[&str]] = match self.attribute {
            Attribute::Stream => &[&["stream"], &["group", "cursor"]],
            Attribute::Channel => &[&["channel", "pattern"]],
        };
        let missing = required.iter().find(|any| any.iter().all(|name| self.get(name).is_none()));
        match missing.and_then(|any| self.known().iter().find(|(name, ..)| *name == any[0])) {
            Some((name, _, example)) => {
                Err(Error::new(Span::call_site(), format!("`{name}` is missing; add `{name} = {example}`")))
            }
            None => Ok(()),
        }
    }
}

type Checked = std::result::Result<TokenStream, String>;

/// A `macro_rules!` macro wraps what it passes on in an invisible group.
fn literal(expression: &Expr) -> Option<&Lit> {
    match expression {
        Expr::Group(group) => literal(&group.expr),
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

fn value(kind: Kind, expression: &Expr, example: &str) -> Checked {
    match (kind, literal(expression)) {
        (Kind::Name, Some(Lit::Str(name))) if name.value().is_empty() => {
            Err(format!("is empty; write a name such as {example}"))
        }
        (Kind::Name, Some(Lit::Str(_))) | (Kind::Expression, None) => Ok(expression.to_token_stream()),
        (Kind::Number(least), Some(Lit::Int(number))) => match number.base10_parse::<u64>() {
            Ok(number) if number >= least => Ok(expression.to_token_stream()),
            _ => Err(format!("must be at least {least}")),
        },
        (Kind::Timeout, Some(Lit::Str(text))) if text.value().trim().eq_ignore_ascii_case("none") => {
            Ok(quote!(::core::option::Option::None))
        }
        (Kind::Timeout, Some(Lit::Str(text))) => duration(&text.value(), 1),
        (Kind::Duration(least), Some(Lit::Str(text))) => duration(&text.value(), least),
        (Kind::Duration(_) | Kind::Timeout, Some(Lit::Int(number))) if number.suffix().is_empty() => {
            duration(number.base10_digits(), 0)
        }
        (Kind::Rate, Some(Lit::Str(text))) => rate(&text.value()),
        (Kind::Rate, _) => Err(RATE_FORM.to_owned()),
        (Kind::Start, Some(Lit::Str(text))) => start(text),
        (Kind::Key, Some(Lit::Str(text))) => key(text),
        (Kind::Key, None) if is_path(expression) => Ok(expression.to_token_stream()),
        (Kind::Key, _) => Err(format!("takes a field such as `{example}`, or a function such as `Event::account`")),
        (_, Some(_)) => Err(format!("takes a value such as `{example}`")),
        (Kind::Number(least), None) if matches!(expression, Expr::Unary(_)) => Err(format!("must be at least {least}")),
        // A constant, which the compiler and `build` check.
        (_, None) => Ok(expression.to_token_stream()),
    }
}

fn duration(text: &str, least_millis: u128) -> Checked {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return Err(format!("needs a unit: write \"{text}s\" or \"{text}ms\""));
    }
    // A capital M would be read as months.
    if text.contains('M') {
        return Err("has an unclear unit: write minutes as \"m\", and milliseconds as \"ms\"".to_owned());
    }
    let parsed = humantime::parse_duration(&text.to_lowercase());
    let duration = parsed.map_err(|_| "is not a duration; write one like \"500ms\", \"60s\", \"5m\" or \"1h 30m\"")?;
    if duration.as_millis() < least_millis {
        return Err(format!("must be at least \"{least_millis}ms\""));
    }
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
}

const RATE_FORM: &str = "takes runs and a period; write it like \"100/s\", \"600/m\" or \"5/10s\"";

/// Gives both arguments of the setter.
fn rate(text: &str) -> Checked {
    let (runs, period) = text.split_once('/').or_else(|| text.split_once(" per ")).ok_or(RATE_FORM)?;
    let runs: u32 = runs.trim().replace('_', "").parse().map_err(|_| RATE_FORM)?;
    if runs == 0 {
        return Err("is zero, so nothing would run; write one such as \"100/s\", or pause the group".to_owned());
    }
    let one = if period.trim().starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
    let period = duration(&format!("{one}{}", period.trim()), 1).map_err(|_| RATE_FORM)?;
    Ok(quote!(#runs, #period))
}

fn start(text: &LitStr) -> Checked {
    let written = text.value().trim().to_ascii_lowercase();
    let is_id = written.splitn(2, '-').all(|part| part.parse::<u64>().is_ok());
    if is_id || ["beginning", "latest", "$"].contains(&written.as_str()) {
        return Ok(text.to_token_stream());
    }
    Err("must be \"beginning\", \"latest\" or an entry id such as \"1767225600000-0\"".to_owned())
}

fn is_path(expression: &Expr) -> bool {
    match expression {
        Expr::Group(group) => is_path(&group.expr),
        expression => matches!(expression, Expr::Path(_)),
    }
}

fn key(text: &LitStr) -> Checked {
    // serde's attributes name a function in quotes, and people carry that over.
    if let Some(function) = text.parse::<syn::ExprPath>().ok().filter(|_| text.value().contains("::")) {
        return Ok(function.to_token_stream());
    }
    let part = |name: &str| {
        let raw = || syn::parse_str::<Ident>(&format!("r#{name}"));
        let mut name = syn::parse_str::<Ident>(name).or_else(|_| raw())?;
        // With the literal's own span, the compiler would suggest replacing it by a name without quotes.
        name.set_span(Span::call_site().located_at(text.span()));
        Ok(name)
    };
    let path: Result<Vec<Ident>> = text.value().trim().split('.').map(part).collect();
    let path = path.map_err(|_| "names a field of the payload as Rust spells it, such as \"order_id\"")?;
    Ok(quote!(#(.#path)*))
}
