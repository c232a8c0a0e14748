//! The shape of the source: imports point one way, parts stay small, and ARCHITECTURE.md names what exists.

use std::collections::{BTreeMap, BTreeSet};

use syn::{Item, UseTree};

use crate::{root, sources};

/// A module may use those before it.
const ORDER: &str = "support limit cron entry delivery codec error retry testing store publish report middleware steps \
    options handler consume sql runtime operate manual private lib";

/// Of a module, or of the one from which the crate's root exports this name.
fn rank(name: &str) -> usize {
    let mut exports = include_str!("../../stream-runtime/src/lib.rs").split("pub use crate::").skip(1);
    let has_name =
        |export: &&str| export.split(';').next().unwrap().split(|it: char| !it.is_alphanumeric()).any(|it| it == name);
    let module = exports
        .find(has_name)
        .filter(|_| name.starts_with(char::is_uppercase))
        .map_or(name, |it| it.split(':').next().unwrap());
    ORDER.split(' ').position(|known| known == module.replace("admin", "operate")).expect(name)
}

#[test]
fn no_module_uses_one_above_it_and_only_the_store_speaks_redis() {
    for (path, text) in sources("") {
        let module = path.split(['/', '.']).next().unwrap();
        let code = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        for rest in code.split("crate::").skip(1).filter(|_| module != "lib") {
            let group = rest.strip_prefix('{').and_then(|rest| rest.split('}').next());
            for used in group
                .unwrap_or_else(|| rest.split(|letter| !is_word(letter)).next().unwrap())
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
            {
                assert!(rank(used) <= rank(module), "{path} uses `{used}`");
            }
        }
        assert!(module == "store" || !code.contains("redis::"), "{path} speaks Redis");
    }
}

#[test]
fn the_engine_has_no_lock_clock_or_io() {
    let pure = sources("consume/engine");
    assert!(pure.len() > 5);
    for (path, text) in pure {
        for word in ["Mutex", "Notify", "tokio", "::now()", ".elapsed()", "async ", "fastrand"] {
            assert!(!text.contains(word), "{path} uses `{word}`");
        }
    }
}

/// Each path that a `use` brings in, from the crate's root.
fn imports(tree: &UseTree, mut path: Vec<String>, found: &mut Vec<Vec<String>>) {
    match tree {
        UseTree::Path(step) => {
            match &*step.ident.to_string() {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                "self" => {}
                name => path.push(name.to_owned()),
            }
            imports(&step.tree, path, found);
        }
        UseTree::Group(group) => group.items.iter().for_each(|tree| imports(tree, path.clone(), found)),
        UseTree::Name(name) => found.push([path, vec![name.ident.to_string()]].concat()),
        UseTree::Rename(_) | UseTree::Glob(_) => found.push(path),
    }
}

#[test]
fn no_files_or_folders_of_consume_import_each_other() {
    let module = |path: &str| {
        Vec::from_iter(path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(str::to_owned))
    };
    let (files, mut edges) = (sources("consume"), BTreeMap::<String, BTreeSet<String>>::new());
    let modules = BTreeSet::from_iter(files.iter().map(|(path, _)| module(path)));
    for (path, text) in &files {
        let (from, mut found) = (module(path), Vec::new());
        for item in syn::parse_file(text).unwrap().items {
            if let Item::Use(item) = item {
                imports(&item.tree, from.clone(), &mut found);
            }
        }
        for to in
            found.iter().filter_map(|to| (1..=to.len()).rev().map(|end| &to[..end]).find(|it| modules.contains(*it)))
        {
            // Two modules are compared where their paths part. A folder's own file counts as one more file in it.
            let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            let [from, to] = [&from[..], to]
                .map(|it| it[..it.len().min(depth + 1)].join("/") + if it.len() > depth { "" } else { "/mod" });
            edges.entry(from.clone()).or_default().extend((from != to).then_some(to));
        }
    }
    assert!(edges.len() > 40);
    while let Some(leaf) = edges.keys().find(|from| edges[*from].iter().all(|to| !edges.contains_key(to))).cloned() {
        edges.remove(&leaf);
    }
    assert_eq!(edges, BTreeMap::new(), "these lead into a circle");
}

#[test]
fn no_struct_of_consume_has_more_than_12_fields() {
    for (path, text) in sources("consume") {
        for item in syn::parse_file(&text).unwrap().items {
            if let Item::Struct(item) = item {
                assert!(item.fields.len() <= 12, "split `{}` in {path}", item.ident);
            }
        }
    }
}

/// A step of a story reads "`Type::function` in `path`", with any number of names before their file.
#[test]
fn the_architecture_names_what_exists_and_a_failing_entry_crosses_at_most_12_files() {
    let page = std::fs::read_to_string(root().join("ARCHITECTURE.md")).unwrap();
    let files = BTreeMap::from_iter(sources(""));
    for story in page.split("\n### ").skip(1).map(|story| story.split("\n## ").next().unwrap()) {
        let (mut names, mut crossed) = (Vec::new(), BTreeSet::new());
        for quoted in story.split('`').skip(1).step_by(2) {
            if quoted.ends_with(".lua") {
                assert!(root().join("stream-runtime/src/store/lua").join(quoted).exists(), "{quoted}");
            } else if quoted.ends_with(".rs") {
                let text = files.get(quoted).expect(quoted);
                for name in names.drain(..).flat_map(|name: &str| name.trim_end_matches("()").split("::")) {
                    let is_defined = ["fn", "struct", "enum", "impl"]
                        .iter()
                        .any(|kind| ["(", "<", " "].iter().any(|next| text.contains(&format!("{kind} {name}{next}"))));
                    assert!(is_defined, "{quoted} has no `{name}`");
                }
                crossed.insert(quoted);
            } else if quoted.ends_with("()") {
                names.push(quoted);
            }
        }
        assert_eq!(names, [""; 0], "say in which file these are");
        assert!((1..=12).contains(&crossed.len()), "{crossed:?}");
    }
    assert!(page.contains("### An entry fails until it is a dead letter"));
}
