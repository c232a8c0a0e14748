//! The exported items with their signatures, read from the source: rustdoc's JSON needs a nightly compiler.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit_mut::VisitMut;
use syn::{Attribute, Fields, ImplItem, Item, Type, UseTree, Visibility, parse_quote};

use crate::sources;

/// The public modules.
const ROOTS: [&str; 3] = ["lib.rs", "operate/admin/mod.rs", "sql/mod.rs"];

pub fn listing() -> Vec<String> {
    let mut files =
        Vec::from_iter(sources("").into_iter().map(|(path, text)| (path, syn::parse_file(&expanded(text)).unwrap())));
    let (mut exported, mut lines) = (BTreeSet::new(), Vec::new());
    for (path, file) in files.iter_mut().filter(|(path, _)| ROOTS.contains(&path.as_str())) {
        let mut names = BTreeSet::new();
        for item in &file.items {
            match item {
                Item::Use(item) if is_public(&item.vis) => leaves(&item.tree, &mut names),
                Item::Impl(_) => {}
                item => names.extend(name_if_public(item)),
            }
        }
        let module = path.trim_start_matches("operate/").strip_suffix("mod.rs").unwrap_or_default().replace('/', "::");
        lines.extend(names.iter().map(|name| format!("use stream_runtime::{module}{name};")));
        exported.extend(names);
    }
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for mut item in files.into_iter().flat_map(|(_, file)| file.items) {
        if let Some(name) = name_if_public(&item).filter(|name| exported.contains(name)) {
            Bare.visit_item_mut(&mut item);
            if !matches!(&item, Item::Impl(block) if block.trait_.is_none() && block.items.is_empty()) {
                by_name.entry(name).or_default().push(text(item));
            }
        }
    }
    lines.extend(by_name.into_values().map(|mut items| {
        // So that moving code between files changes nothing.
        items.sort_by_key(|item| (!item.contains("pub struct") && !item.contains("pub enum"), item.clone()));
        format!("\n{}", items.concat().trim_end())
    }));
    lines
}

/// Writes out what macros declare: `Debug`, and the type and the setters of the table of options.
fn expanded(mut text: String) -> String {
    for call in
        Vec::from_iter(text.split("::debug_fields!(").skip(1).map(|rest| rest.split(" {").next().unwrap().to_owned()))
    {
        let (name, generics) = call.split_at(call.find('<').unwrap_or(call.len()));
        let arguments = generics.split_once(':').map_or(generics.to_owned(), |(first, _)| format!("{first}>"));
        text += &format!(
            "impl{generics} fmt::Debug for {name}{arguments} {{ fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {{}} }}"
        );
    }
    let Some((_, table)) = text.split_once("\noptions! {") else { return text };
    let rows = table
        .split("\n}")
        .next()
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("    ")?.split_once(") -> ")?.0.split_once('('));
    let setters =
        String::from_iter(rows.map(|(name, parameters)| format!("pub fn {name}(self, {parameters}) -> Self {{}}")));
    format!("{text} #[derive(Clone)] pub struct Options {{ private: () }} impl Options {{ {setters} }}")
}

fn text(item: Item) -> String {
    prettyplease::unparse(&parse_quote!(#item)).replace(" {}\n", ";\n")
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn leaves(tree: &UseTree, names: &mut BTreeSet<String>) {
    match tree {
        UseTree::Path(path) => leaves(&path.tree, names),
        UseTree::Group(group) => group.items.iter().for_each(|tree| leaves(tree, names)),
        UseTree::Name(name) => _ = names.insert(name.ident.to_string()),
        _ => panic!("export each item under its own name"),
    }
}

/// For an `impl`, the name of its type, or else of its trait or of what it converts.
fn name_if_public(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Struct(item) => (&item.vis, &item.ident),
        Item::Enum(item) => (&item.vis, &item.ident),
        Item::Trait(item) => (&item.vis, &item.ident),
        Item::Fn(item) => (&item.vis, &item.sig.ident),
        Item::Const(item) => (&item.vis, &item.ident),
        Item::Type(item) => (&item.vis, &item.ident),
        Item::Impl(block) => {
            let Type::Path(own) = &*block.self_ty else { return None };
            let own = own.path.segments.last()?.ident.to_string();
            let by = block.trait_.as_ref().and_then(|by| by.0.segments.last()).map(|last| last.ident.to_string());
            if own == "Box" {
                return text(item.clone()).split(['<', '>']).nth(1).map(str::to_owned);
            }
            let is_internal = by.as_deref().is_some_and(|by| ["Argument", "Sealed"].contains(&by));
            return if own.len() == 1 || own == "Result" { by } else { Some(own).filter(|_| !is_internal) };
        }
        _ => return None,
    };
    is_public(visibility).then(|| name.to_string())
}

/// Takes away what no program can depend on.
struct Bare;

impl VisitMut for Bare {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes
            .retain(|it| ["derive", "non_exhaustive", "cfg", "serde"].iter().any(|kept| it.path().is_ident(kept)));
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.clear();
    }

    fn visit_item_impl_mut(&mut self, block: &mut syn::ItemImpl) {
        let is_inherent = block.trait_.is_none();
        block.items.retain(|item| match item {
            ImplItem::Fn(item) => is_public(&item.vis) && !item.sig.ident.to_string().starts_with("__"),
            ImplItem::Const(item) => is_public(&item.vis),
            _ => !is_inherent,
        });
        syn::visit_mut::visit_item_impl_mut(self, block);
    }

    fn visit_item_struct_mut(&mut self, item: &mut syn::ItemStruct) {
        let is_open = item.attrs.iter().any(|attribute| attribute.path().is_ident("non_exhaustive"));
        if let (true, Fields::Named(fields)) = (is_open, &mut item.fields) {
            fields.named = fields.named.iter().filter(|field| is_public(&field.vis)).cloned().collect();
        } else if !item.fields.iter().all(|field| is_public(&field.vis)) {
            assert!(!item.fields.iter().any(|field| is_public(&field.vis)), "{} has fields of both kinds", item.ident);
            (item.fields, item.semi_token) = (Fields::Unnamed(parse_quote!((_))), Some(Default::default()));
        }
        syn::visit_mut::visit_item_struct_mut(self, item);
    }

    fn visit_receiver_mut(&mut self, receiver: &mut syn::Receiver) {
        receiver.mutability = None;
    }

    fn visit_pat_ident_mut(&mut self, name: &mut syn::PatIdent) {
        name.mutability = None;
    }
}

/// The listing cannot show these, since the compiler infers them.
#[test]
fn what_users_keep_or_share_can_move_between_threads() {
    use stream_runtime::*;
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    fn spawned(_: impl Future + Send + 'static) {}
    shared::<(Runtime, Builder, Handle, Options, ConnectOptions, Publisher, Partitioned, Message, TestServer)>();
    shared::<(Entry, Delivery, Event, Error, HandlerError, MarkedError, CodecError, Admin, admin::GroupAdmin, Dashboard)>(
    );
    _ = |runtime: Runtime| spawned(runtime.run());
    _ = |runtime: Runtime| spawned(runtime.run_until_drained());
    _ = |to: Publisher| spawned(async move { to.partitioned("s", 1).publish("k", &()).await });
    _ = |admin: Admin| spawned(async move { (admin.doctor().await, admin.status("s").await) });
    _ = |group: admin::GroupAdmin| spawned(async move { group.replay(&admin::Filter::all(), drop).await });
}
