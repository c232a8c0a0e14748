//! Checks that a function can be a handler. A type may have any name, so what its arguments are is left to traits.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Error, FnArg, GenericArgument, Ident, ItemFn, PathArguments, Result, ReturnType, Type};

pub(crate) struct Handler {
    pub(crate) name: Ident,
    /// The lines of its doc comment.
    pub(crate) docs: Vec<syn::Expr>,
    /// The type of its first argument.
    pub(crate) payload: Type,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) returns: Type,
}

pub(crate) struct Argument {
    /// Without the `&mut` of one that is lent.
    pub(crate) written: Type,
    pub(crate) is_lent: bool,
}

fn refuse<T>(tokens: impl quote::ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

pub(crate) fn parse_function(item: TokenStream) -> Result<ItemFn> {
    syn::parse2(item).map_err(|error| Error::new(error.span(), "a handler is a function; put this on an `async fn`"))
}

/// The function under each combination of the `#[cfg]` on its arguments, with the conditions of that combination. A
/// macro sees every argument, and cannot tell which of the conditions hold.
pub(crate) fn configurations(function: ItemFn) -> Vec<(Vec<TokenStream>, ItemFn)> {
    let condition_of = |attribute: &Attribute| {
        Some(attribute.meta.require_list().ok().filter(|list| list.path.is_ident("cfg"))?.tokens.clone())
    };
    let attributes =
        |input: &FnArg| if let FnArg::Typed(argument) = input { argument.attrs.clone() } else { Vec::new() };
    let Some(condition) = function.sig.inputs.iter().flat_map(attributes).find_map(|it| condition_of(&it)) else {
        return vec![(Vec::new(), function)];
    };
    let is_it =
        |attribute: &Attribute| condition_of(attribute).is_some_and(|it| it.to_string() == condition.to_string());
    let (mut with, mut without) = (function.clone(), function);
    for input in &mut with.sig.inputs {
        if let FnArg::Typed(argument) = input {
            argument.attrs.retain(|attribute| !is_it(attribute));
        }
    }
    without.sig.inputs = without.sig.inputs.into_iter().filter(|input| !attributes(input).iter().any(is_it)).collect();

    let mut all = Vec::new();
    for (condition, function) in [(condition.clone(), with), (quote!(not(#condition)), without)] {
        for (mut conditions, function) in configurations(function) {
            conditions.push(condition.clone());
            all.push((conditions, function));
        }
    }
    all
}

impl Handler {
    pub(crate) fn new(ItemFn { attrs, sig: signature, .. }: ItemFn) -> Result<Self> {
        let docs = attrs.iter().filter(|it| it.path().is_ident("doc"));
        let docs = docs.filter_map(|it| Some(it.meta.require_name_value().ok()?.value.clone())).collect();
        let argument = |input: &FnArg| match input {
            FnArg::Typed(argument) => Argument::new(&argument.ty),
            FnArg::Receiver(_) => {
                refuse(input, "a handler cannot take `self`; make it a free function that takes `State<T>`")
            }
        };
        let mut arguments = signature.inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
        if signature.asyncness.is_none() {
            return refuse(signature.fn_token, "a handler must be async; write `async fn`");
        }
        if !signature.generics.params.is_empty() {
            return refuse(
                &signature.generics,
                "a handler cannot be generic; name concrete types, and call generic code from it",
            );
        }
        let first = "the first argument is the payload; add one, such as `order: Order` or `entry: Entry`";
        let payload = match arguments.first() {
            None => return refuse(&signature.ident, first),
            Some(Argument { written, is_lent: true }) => return refuse(written, &format!("{first}, with no `&mut`")),
            Some(_) => arguments.remove(0).written,
        };
        if let Some(borrowing) = find_borrowing(&payload) {
            return refuse(
                borrowing,
                "a payload cannot borrow from its entry; give it owned fields, such as `String` for `&str`",
            );
        }
        let returns = match signature.output {
            ReturnType::Default => syn::parse_quote!(()),
            ReturnType::Type(_, returns) => *returns,
        };
        Ok(Self { name: signature.ident, docs, payload, arguments, returns })
    }
}

impl Argument {
    fn new(written: &Type) -> Result<Self> {
        match written {
            Type::Group(group) => Self::new(&group.elem),
            Type::ImplTrait(_) => refuse(written, "a handler cannot be generic; name a concrete type"),
            Type::Reference(lent) if lent.mutability.is_some() => {
                Ok(Self { written: (*lent.elem).clone(), is_lent: true })
            }
            Type::Reference(_) => refuse(
                written,
                "a handler owns its arguments; remove the `&`, or write `&mut` for an `Output` or an `Inbox`",
            ),
            _ => Ok(Self { written: written.clone(), is_lent: false }),
        }
    }
}

/// This type or one inside it, if it has a lifetime.
fn find_borrowing(written: &Type) -> Option<&Type> {
    let Type::Path(path) = written else { return None };
    let PathArguments::AngleBracketed(generics) = &path.path.segments.last()?.arguments else { return None };
    generics.args.iter().find_map(|argument| match argument {
        GenericArgument::Lifetime(time) if time.ident != "static" => Some(written),
        GenericArgument::Type(inner) => find_borrowing(inner),
        _ => None,
    })
}
