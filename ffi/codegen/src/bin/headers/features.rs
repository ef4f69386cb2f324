//! Turns `#[cfg]` on Cargo features into a condition on the macros of `library.h`.

use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Lit, Meta, Token};

/// The condition of an item, if it has one.
pub fn condition(attributes: &[Attribute]) -> Option<String> {
    let cfg = attributes.iter().find(|attribute| attribute.path().is_ident("cfg"))?;
    Some(spell(&cfg.parse_args().ok()?).expect("a condition on features alone"))
}

fn spell(predicate: &Meta) -> Option<String> {
    let list = match predicate {
        Meta::NameValue(pair) if pair.path.is_ident("feature") => {
            let Expr::Lit(syn::ExprLit { lit: Lit::Str(name), .. }) = &pair.value else {
                return None;
            };
            return Some(format!(
                "defined(AQLITE_HAS_{})",
                name.value().to_uppercase().replace('-', "_")
            ));
        }
        other => other.require_list().ok()?,
    };
    let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok()?;
    let parts: Vec<String> = parts.iter().map(spell).collect::<Option<_>>()?;
    match list.path.get_ident()?.to_string().as_str() {
        "not" => Some(format!("!{}", parts.first()?)),
        "all" => Some(format!("({})", parts.join(" && "))),
        "any" => Some(format!("({})", parts.join(" || "))),
        _ => None,
    }
}
