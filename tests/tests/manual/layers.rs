//! The runtime's modules import each other only in the order that the architecture page gives.

use crate::files_in;
use aqlite_tests::c::repository;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// The paths that a file names, from the crate's root. Those in macro calls are not seen.
struct Imports {
    module: Vec<String>,
    paths: Vec<Vec<String>>,
}

impl Imports {
    fn of(file: &Path) -> Vec<Vec<String>> {
        let relative = file.strip_prefix(repository().join("core/src")).unwrap().with_extension("");
        let names = relative.iter().map(|name| name.to_str().unwrap().to_owned());
        let mut imports =
            Self { module: names.filter(|name| name != "mod").collect(), paths: Vec::new() };
        imports.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        imports.paths
    }

    fn add(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|name| *name == "super").count();
        self.paths.push(match path {
            [first, rest @ ..] if first == "crate" => rest.into(),
            _ => [&self.module[..self.module.len() - supers], &path[supers..]].concat(),
        });
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(rename) => self.add(&with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix),
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_for_rustdoc = item.attrs.iter().any(|attribute| {
            attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "doc")
        });
        if !is_for_rustdoc {
            self.add_tree(&[], &item.tree);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|part| part.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }
}

/// The modules in the first column of the page's table, lowest first.
fn documented_order() -> Vec<String> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Modules |"));
    let cells = table.map_while(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

#[test]
fn each_runtime_module_imports_only_earlier_ones() {
    let (runtime, order) = (repository().join("core/src/runtime"), documented_order());
    let layer = |module: &str| order.iter().position(|name| name == module);
    let reexports = Imports::of(&runtime.join("mod.rs"));
    let source = |name: &String| reexports.iter().find(|path| path.last() == Some(name));
    let (mut modules, mut upward) = (BTreeSet::new(), BTreeSet::new());
    for file in files_in(&runtime, "rs").iter().filter(|file| **file != runtime.join("mod.rs")) {
        let top = Path::new(file.strip_prefix(&runtime).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        modules.insert(module.to_owned());
        for path in Imports::of(file) {
            if let [root, name, ..] = &path[..]
                && root == "runtime"
                && layer(name).or_else(|| layer(source(name)?.get(1)?)) > layer(module)
            {
                upward.insert(format!("{}: {}", file.display(), path.join("::")));
            }
        }
    }
    assert_eq!(modules, order.into_iter().collect());
    assert!(upward.is_empty(), "imports from a later layer: {upward:#?}");
}
