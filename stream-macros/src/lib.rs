//! The attribute macros of `stream-runtime`. Depend on that crate, which exports them.

mod expand;
mod manual;
mod options;
mod signature;

use proc_macro::TokenStream;

use crate::options::{Attribute, Options};

/// Makes an async function, outside any `impl` block, the handler of a stream's entries.
///
/// The function stays as written, so a unit test can call it. Its first argument is the payload: whatever its codec
/// decodes, or the raw `Entry`. The rest, in any order, are `State<T>`, `Delivery`, `Publisher`, `Shutdown`,
/// `Steps`, `&mut Output`, `&mut Inbox<Db>`, and types of your own that implement `FromCall`.
/// It returns `()` or `Result<(), E>`, where `E` converts into `HandlerError`.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `stream`, `group` | required | A string literal or a `&'static str` constant |
/// | `max_retries` | 5 | Retries after the first attempt. It caps every policy |
/// | `idle` | `"60s"` | How long a silent consumer keeps its entries before another takes them |
/// | `retry` | `Exponential::default()` | Any `RetryPolicy` |
/// | `alert_after` | 3 | From this failure on, each is a warning and an alert event |
/// | `alert_age` | off | `"5m"`: an alert event when the oldest unprocessed entry gets older than this |
/// | `retention`, `dead_letter_retention` | keep all | A `Retention` to keep trimming the stream, or the dead letters, to |
/// | `timeout` | `"30m"` | A run is cancelled and fails after this. `"none"` turns it off |
/// | `concurrency` | 16 | Runs at once in one process |
/// | `start` | `"beginning"` | Where a new group starts: `"beginning"`, `"latest"`, or after an id |
/// | `codec` | `Fields` | `Json::field("payload")`, or your own `Codec` |
/// | `dead_letter` | `{stream}:group:dead` | Another name for the dead-letter stream |
/// | `idempotency_key` | the event id, or else the entry's id | A field of the payload, or a function of it |
/// | `noack` | off | A bare flag. At most once: nothing is pending, retried or dead-lettered |
/// | `cursor` | off | In place of `group`: every entry in order, from a position saved under this name |
/// | `skip_gaps` | off | A bare flag. A cursor goes on past entries that were trimmed unread. By default it halts there |
/// | `stop_on_gap` | off | A bare flag. A cursor halts also where entries only may have been trimmed unread |
/// | `dedupe` | off | `"24h"`: skip an entry whose idempotency key has succeeded within that time |
/// | `inbox_window` | keep all | `"30d"`: prune the records of the handler's `Inbox` after that time |
/// | `partitions` | off | Read a stream that is spread over this many, at most 256 |
/// | `order_by` | off | `"account_id"` or `Event::account`. Entries with the same key run in order, across all processes |
/// | `batch` | off | Up to this many entries a run. The payload is a `Vec<T>` |
/// | `batch_wait` | 2 ms | `"500ms"`: how long a batch's first entry waits for the batch to fill |
/// | `expire` | off | `"5m"`: an older entry is dead-lettered in place of running |
/// | `cron`, `zone` | off, UTC | `"0 3 * * *"`: adds a `Tick` to the stream at each such time. Needs the feature `cron` |
/// | `rate` | off | `"100/s"`, `"600/m"` or `"5/10s"`: the most runs that all processes start together |
/// | `breaker` | off | The group stops once this many different entries have failed in a row, until one succeeds |
/// | `limit`, `weight` | off, 1 | The name of a `Limit` that handlers share, and this handler's share of it |
/// | `fair_by` | off | `"tenant"` or `Event::tenant`. Under a backlog, the values of this key take turns |
/// | `key` | off | `"endpoint"` or `Hook::endpoint`: the key of the next five options, unless `order_by` or `fair_by` is. Keys take turns |
/// | `key_concurrency`, `key_rate` | off | The most runs of one key at once, and its most starts, in all processes together |
/// | `key_breaker` | off | A key stops once this many of its entries have failed in a row, until one succeeds |
/// | `debounce`, `debounce_max` | off, ten times as long | `"2s"`: a key runs once it has been quiet for so long, with its newest entry |
/// | `total_concurrency` | off | The most runs of the group at once, in all processes together |
#[proc_macro_attribute]
pub fn stream_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    handler(Attribute::Stream, options.into(), item.into()).into()
}

/// Makes an async function the handler of a Pub/Sub channel.
///
/// Its first argument is a `Notice<T>`: a message, or a resync whenever one may have been missed. The rest is as for
/// [`macro@stream_handler`].
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `channel` or `pattern` | required | A string literal or a `&'static str` constant |
/// | `sharded` | off | A bare flag, for a sharded channel. It needs Redis 7 |
/// | `buffer` | 65,536 | The most messages that wait. More are dropped, and a resync follows |
/// | `timeout` | `"30m"` | A run is cancelled and fails after this. `"none"` turns it off |
/// | `alert_after` | 3 | From this failure of a resync in a row on, each is a warning and an alert event |
/// | `codec` | JSON | Your own `Codec`, which finds the message in the field `payload` |
#[proc_macro_attribute]
pub fn channel_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    handler(Attribute::Channel, options.into(), item.into()).into()
}

/// The function is kept whatever happens, so that one mistake gives one error.
fn handler(
    attribute: Attribute,
    options: proc_macro2::TokenStream,
    item: proc_macro2::TokenStream,
) -> proc_macro2::TokenStream {
    let registrations = Options::parse(attribute, options).and_then(|options| {
        let register = |(conditions, function): (Vec<_>, _)| {
            let registration =
                signature::Handler::new(function).map(|handler| expand::registration(&options, &handler));
            let registration = registration.unwrap_or_else(syn::Error::into_compile_error);
            quote::quote!(#(#[cfg(#conditions)])* const _: () = { #registration };)
        };
        Ok(signature::configurations(signature::parse_function(item.clone())?).into_iter().map(register).collect())
    });
    let registrations = registrations.unwrap_or_else(syn::Error::into_compile_error);
    quote::quote!(#item #registrations)
}

/// The text of a page of stream-runtime's manual, for its rustdoc.
#[doc(hidden)]
#[proc_macro]
pub fn __manual_page(name: TokenStream) -> TokenStream {
    let name = syn::parse_macro_input!(name as syn::LitStr);
    match manual::page(&name.value()) {
        Ok(page) => quote::quote!(#page).into(),
        Err(error) => syn::Error::new(name.span(), error).into_compile_error().into(),
    }
}
