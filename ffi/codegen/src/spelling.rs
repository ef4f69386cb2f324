//! The C names under which one `#[export]` function appears.

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, FnArg, Ident, PatType, Result, Signature, Token};

/// One C symbol.
pub struct Spelling {
    pub name: String,
    /// The entry of the tools' API table that the symbol calls through. An HSA 1.0 spelling
    /// shares the entry of its successor.
    pub entry: Option<String>,
    /// The `Order` that the symbol passes as the Rust function's last argument.
    pub ordering: Option<&'static str>,
}

/// The symbols that `#[export(arguments)]` makes of the function `signature`.
pub fn spellings(signature: &Signature, arguments: TokenStream) -> Result<Vec<Spelling>> {
    let name = signature.ident.to_string();
    let words = Punctuated::<Ident, Token![,]>::parse_terminated.parse2(arguments)?;
    if words.iter().all(|word| word == "no_table_entry") {
        let entry = (words.is_empty() && name.starts_with("hsa_")).then(|| name.clone());
        return Ok(vec![Spelling { name, entry, ordering: None }]);
    }
    let spell = |suffix: &Ident| {
        let (current_suffix, ordering) = match suffix.to_string().as_str() {
            "relaxed" => ("relaxed", "Relaxed"),
            "scacquire" | "acquire" => ("scacquire", "Acquire"),
            "screlease" | "release" => ("screlease", "Release"),
            "scacq_screl" | "acq_rel" => ("scacq_screl", "AcqRel"),
            _ => return Err(Error::new(suffix.span(), "not an HSA memory order")),
        };
        Ok(Spelling {
            name: format!("{name}_{suffix}"),
            entry: Some(format!("{name}_{current_suffix}")),
            ordering: Some(ordering),
        })
    };
    words.iter().map(spell).collect()
}

impl Spelling {
    /// The parameters that C passes.
    pub fn parameters<'a>(&self, signature: &'a Signature) -> Vec<&'a PatType> {
        let count = signature.inputs.len() - usize::from(self.ordering.is_some());
        let typed = |argument: &'a FnArg| match argument {
            FnArg::Typed(parameter) => Some(parameter),
            FnArg::Receiver(_) => None,
        };
        signature.inputs.iter().take(count).filter_map(typed).collect()
    }
}
