//! The Rust types for which C has two parameters or fields.

use syn::{GenericArgument, PathArguments, Type};

pub enum Pair<'a> {
    /// `Callback<S>`: a function with the signature `S`, and then its `void *` data.
    Callback(#[allow(dead_code, reason = "only the headers spell it")] &'a Type),
    /// `List<T>`: a `uint32_t` length, and then a `const T *`.
    List(&'a Type),
}

impl<'a> Pair<'a> {
    pub fn of(rust_type: &'a Type) -> Option<Self> {
        let Type::Path(path) = rust_type else { return None };
        let last = path.path.segments.last()?;
        let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
        let GenericArgument::Type(inner) = list.args.last()? else { return None };
        match last.ident.to_string().as_str() {
            "Callback" => Some(Self::Callback(inner)),
            "List" => Some(Self::List(inner)),
            _ => None,
        }
    }
}
