//! Writes the glue that registers a handler. It adds no name to the user's module.
//!
//! Each call that can fail to compile has the span of the tokens that would be at fault.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Ident;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::options::{Attribute, Options, Setting};
use crate::signature::{Argument, Handler};

/// The runtime under whatever name the user's manifest gives it.
struct Root(String);

impl Root {
    fn find() -> Self {
        match crate_name("stream-runtime") {
            Ok(FoundCrate::Name(name)) => Self(name),
            Ok(FoundCrate::Itself) | Err(_) => Self("stream_runtime".to_owned()),
        }
    }

    fn at(&self, span: Span) -> TokenStream {
        let name = Ident::new(&self.0, span);
        quote_spanned!(span=> ::#name)
    }
}

/// A variable that cannot be confused with any of the user's names.
fn local(name: &str, at: Span) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site().located_at(at))
}

pub(crate) fn registration(options: &Options, handler: &Handler) -> TokenStream {
    let (found, function) = (Root::find(), &handler.name);
    let (root, name) = (found.at(Span::call_site()), function.unraw().to_string());
    let setters =
        options.settings.iter().filter(|it| it.has_setter()).map(|Setting { name, value, .. }| quote!(.#name(#value)));
    let (docs, payload) = (&handler.docs, payload(&found, options, handler));
    let (bind, checks) = (bind(&found, options, handler), checks(&found, options, handler));
    quote! {
        #root::__private::submit! {
            #root::__private::Registration {
                name: #name,
                function: || #root::__private::type_of(&#function),
                options: || #root::__private::options()#(#setters)*,
                description: #root::__private::Description {
                    docs: ::core::concat!(#(#docs, "\n"),*),
                    package: (::core::option_env!("CARGO_PKG_NAME"), ::core::option_env!("CARGO_PKG_VERSION")),
                    payload: ::core::any::type_name::<#payload>,
                    schema: {
                        use #root::__private::NoSchema as _;
                        #root::__private::SchemaOf::<#payload>::SCHEMA
                    },
                },
                bind: { #checks #bind },
            }
        }
    }
}

/// What the codec decodes: the first argument, or the item of a batch or a notice.
fn payload(found: &Root, options: &Options, Handler { payload, .. }: &Handler) -> TokenStream {
    let root = found.at(payload.span());
    match (options.attribute, options.get("batch")) {
        (Attribute::Channel, _) => quote_spanned!(payload.span()=> <#payload as #root::__private::OfChannel>::Payload),
        (Attribute::Stream, Some(_)) => {
            quote_spanned!(payload.span()=> <#payload as #root::__private::OfBatch>::Payload)
        }
        (Attribute::Stream, None) => quote!(#payload),
    }
}

/// The argument's type as the trait that it must have.
fn as_trait(found: &Root, Argument { written, is_lent }: &Argument) -> TokenStream {
    let root = found.at(written.span());
    match is_lent {
        true => quote_spanned!(written.span()=> <#written as #root::__private::Lent>),
        false => quote_spanned!(written.span()=> <#written as #root::__private::Argument>),
    }
}

/// Constants that fail to compile if an argument does not go with the options, or with an earlier argument.
fn checks(found: &Root, options: &Options, handler: &Handler) -> TokenStream {
    let (is_batch, is_channel) = (options.get("batch").is_some(), options.attribute == Attribute::Channel);
    let ([is_noack, is_cursor], root) =
        (["noack", "cursor"].map(|name| options.get(name).is_some()), found.at(Span::call_site()));
    let kind = quote!(#root::__private::HandlerKind { is_batch: #is_batch, is_channel: #is_channel, is_noack: #is_noack, is_cursor: #is_cursor });
    let roles = Vec::from_iter(handler.arguments.iter().map(|argument| {
        let argument = as_trait(found, argument);
        quote!(#argument::ROLE)
    }));
    let refuse = |span, problem: TokenStream| quote_spanned!(span=> const _: () = if let ::core::option::Option::Some(problem) = #problem { ::core::panic!("{}", problem) };);
    let arguments = handler.arguments.iter().enumerate().map(|(at, argument)| {
        let (role, earlier) = (&roles[at], &roles[..at]);
        refuse(argument.written.span(), quote!(#role.problem(#kind, &[#(#earlier),*])))
    });
    let window = options.get("inbox_window");
    let window =
        window.map(|it| refuse(it.name.span(), quote!(#root::__private::Role::problem_of_window(&[#(#roles),*]))));
    arguments.chain(window).collect()
}

fn bind(found: &Root, options: &Options, handler: &Handler) -> TokenStream {
    let Handler { name: function, arguments, returns, .. } = handler;
    let [binder, payload, run, effects] =
        ["binder", "payload", "run", "effects"].map(|name| local(name, Span::call_site()));
    let names: Vec<_> = (0..arguments.len()).map(|at| local(&format!("argument_{at}"), Span::call_site())).collect();
    let traits = Vec::from_iter(arguments.iter().map(|argument| as_trait(found, argument)));
    let (decoder, root) = (decoder(found, options, handler), found.at(returns.span()));
    let outcome = quote_spanned!(returns.span()=> #root::__private::outcome::<#returns>);
    let root = found.at(function.span());
    let passed =
        arguments.iter().zip(&names).map(|(it, name)| if it.is_lent { quote!(&mut #name) } else { quote!(#name) });
    let mut body = quote_spanned!(function.span()=> #outcome(#function(#payload, #(#passed),*).await));
    for at in (0..arguments.len()).filter(|at| arguments[*at].is_lent) {
        let (name, lent) = (&names[at], &traits[at]);
        body = quote! {{
            if let ::core::option::Option::Some(mut #name) = #lent::lend(#name, &#effects).await {
                #body?;
                #lent::take_back(#name, &#effects);
            }
            ::core::result::Result::<(), #root::HandlerError>::Ok(())
        }};
    }
    let effects = arguments.iter().any(|argument| argument.is_lent).then(|| quote!(let #effects = #run.effects();));
    let running = quote_spanned!(function.span()=> #root::__private::boxed(async move { #body }));
    let call = if options.get("batch").is_some() { quote!(batched) } else { quote!(each) };
    quote! {
        |#binder| {
            #(let #names = #traits::bind(#binder)?;)*
            ::core::result::Result::Ok(#decoder.#call(move |#payload, #run| {
                #(let #names = #names(#run)?;)*
                #effects
                ::core::result::Result::Ok(#running)
            }))
        }
    }
}

fn decoder(found: &Root, options: &Options, handler: &Handler) -> TokenStream {
    let (span, payload) = (handler.payload.span(), payload(found, options, handler));
    let (root, notices) = (found.at(span), (options.attribute == Attribute::Channel).then(|| quote!(.notices())));
    let codec = match options.get("codec") {
        Some(codec) => codec.value.clone(),
        None if notices.is_some() => {
            quote_spanned!(span=> <#root::__private::JsonOrEntry as ::core::default::Default>::default())
        }
        None => quote_spanned!(span=> #root::Fields),
    };
    let fields = ["idempotency_key", "order_by", "fair_by", "key"].into_iter().filter_map(|name| options.get(name));
    let fields = fields.map(|setting @ Setting { name, value, span, .. }| {
        let (root, payload) = (found.at(*span), local("payload", *span));
        let key = match setting.is_field() {
            true => quote_spanned!(*span=> #payload #value),
            false => quote_spanned!(*span=> #value(#payload)),
        };
        quote_spanned!(*span=> .#name(|#payload| #root::__private::key(&#key)))
    });
    quote_spanned!(span=> #root::__private::Decoder::<#payload>::new(#codec)#(#fields)* #notices)
}
