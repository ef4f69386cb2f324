//! Each link from a page to a file or a heading of the repository has its target.

use crate::files_in;
use aqlite_tests::c::repository;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::fs;
use std::path::{Path, PathBuf};

fn all_pages() -> Vec<PathBuf> {
    let at_the_root =
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| repository().join(name));
    [files_in(&repository().join("docs"), "md"), at_the_root.into()].concat()
}

/// The fragments that GitHub gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading += &words.to_lowercase(),
            Event::End(TagEnd::Heading(_)) => {
                let is_kept = |c: &char| c.is_alphanumeric() || "-_ ".contains(*c);
                anchors.push(heading.chars().filter(is_kept).collect::<String>().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

/// The targets of the links and images in `text` that stay within the repository.
fn targets(text: &str) -> Vec<String> {
    let targets = Parser::new_ext(text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    targets.filter(|target| !target.contains("://")).map(|target| target.into_string()).collect()
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = if file.is_empty() { page.into() } else { page.parent().unwrap().join(file) };
    file.exists()
        && (anchor.is_empty()
            || anchors(&fs::read_to_string(file).unwrap()).iter().any(|known| known == anchor))
}

#[test]
fn every_link_has_its_target() {
    let mut broken = Vec::new();
    for page in all_pages() {
        for target in targets(&fs::read_to_string(&page).unwrap()) {
            if !leads_somewhere(&page, &target) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let readme = repository().join("README.md");
    let found = targets("| [a](#licence) |\n|---|\n| ![b](docs/none.md) [c](docs/rust.md#none) |");
    let verdicts: Vec<bool> = found.iter().map(|target| leads_somewhere(&readme, target)).collect();
    assert_eq!(verdicts, [true, false, false]);
}

#[test]
fn the_readme_leads_to_every_page() {
    let listed = targets(&fs::read_to_string(repository().join("README.md")).unwrap());
    for page in files_in(&repository().join("docs"), "md") {
        assert!(listed.iter().any(|target| repository().join(target) == page), "{page:?}");
    }
}
