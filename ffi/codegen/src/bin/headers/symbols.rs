//! The documentation's list of symbols.

use crate::api::{Api, Function};

const OPENING: &str = "\
# Symbols

This page lists every symbol that the C libraries for Linux export. The headers describe each call, and say whether it
may wait. Names that end in `_acquire`, `_release` or `_acq_rel` on signals and indices are the spellings of HSA 1.0.
`make -C ffi headers` generates the page, and a test compares it with the libraries.

## Implemented

| Family | Calls |
|---|---|
";

const UNSUPPORTED: &str = "
## Unsupported

These calls return `HSA_STATUS_ERROR_NOT_SUPPORTED` and change nothing.

";

pub fn page(api: &Api) -> String {
    let is_by_default = |function: &&Function| !function.name.starts_with("aqlite_emulator_");
    let (implemented, unsupported): (Vec<&Function>, Vec<&Function>) =
        api.functions.iter().filter(is_by_default).partition(|function| function.supported);
    let rows: String = implemented.chunk_by(|a, b| a.family == b.family).map(row).collect();
    format!("{OPENING}{rows}{UNSUPPORTED}{}\n", names(&unsupported).join(",\n"))
}

/// The family goes by its heading's first clause.
fn row(calls: &[&Function]) -> String {
    let heading = calls[0].family.trim_end_matches('.').replace(". ", ": ");
    let family = heading.split(':').next().unwrap_or_default();
    format!("| {family} | {} |\n", names(calls).join(", "))
}

fn names(calls: &[&Function]) -> Vec<String> {
    calls.iter().map(|call| format!("`{}`", call.name)).collect()
}
