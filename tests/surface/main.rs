//! What the source promises to users, and to its maintainers. Nothing here needs a server.

mod items;
mod layers;
mod names;
mod options;

use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The library's files under a folder, by their paths from `src`, each without its tests.
fn sources(folder: &str) -> Vec<(String, String)> {
    let (source, mut found) = (root().join("stream-runtime/src"), Vec::new());
    let mut left: Vec<PathBuf> = vec![source.join(folder)];
    while let Some(path) = left.pop() {
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap().to_owned();
        if name == "operate/streamctl" || path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            left.extend(path.read_dir().unwrap().map(|file| file.unwrap().path()));
        } else if name.ends_with(".rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            found.push((name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    found.sort();
    found
}

/// A line may be added to the listing. None that was released may change or go.
#[test]
fn the_public_surface_is_the_listed_one() {
    let sections = [
        ("Features", names::features()),
        ("Options of the attributes", names::options()),
        ("Metrics", names::metrics()),
        ("Routes of the dashboard", names::routes()),
        ("streamctl", names::commands("streamctl")),
        ("Items", items::listing()),
    ];
    let listing = sections.map(|(title, lines)| format!("# {title}\n\n{}\n", lines.join("\n"))).join("\n");
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true, snapshot_path => "." }, {
        insta::assert_snapshot!("surface", listing);
    });
}
