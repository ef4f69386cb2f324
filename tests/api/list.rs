//! Prints the public items in a crate's rustdoc JSON, one a line.

use public_api::{Builder, PublicItem};
use std::collections::HashSet;

/// Auto traits that nobody relies on here. `Send` and `Sync` stay.
const UNLISTED: [&str; 5] =
    ["::Freeze ", "::Unpin ", "::UnsafeUnpin ", "UnwindSafe ", "::StructuralPartialEq "];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("name a JSON file")?;
    let api = Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let is_trait_impl = |item: &&PublicItem| {
        let line = item.to_string();
        (line.starts_with("impl") || line.starts_with("unsafe impl")) && line.contains(" for ")
    };
    // The trait itself says what functions an implementation has.
    let trait_impls: HashSet<_> = api.items().filter(is_trait_impl).map(PublicItem::id).collect();
    for item in api.items() {
        let line = item.to_string();
        let is_implied = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent))
            && (line.contains(" fn ") || line.contains("::PointerMetadata "));
        let is_unlisted = is_trait_impl(&item) && UNLISTED.iter().any(|it| line.contains(it));
        if !is_implied && !is_unlisted {
            // zerocopy's derived bounds name private fields' types.
            let is_derived = line.starts_with("impl") && line.contains(" zerocopy::");
            println!(
                "{}",
                line.split_once(" where ").filter(|_| is_derived).map_or(&*line, |it| it.0)
            );
        }
    }
    Ok(())
}
