//! The C names under which one `#[export]` function appears.

use crate::context::{Context, Waiting};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, FnArg, Ident, ItemEnum, PatType, Result, Signature, Token};

/// One C symbol.
pub struct Spelling {
    pub name: String,
    /// The entry of the tools' API table that the symbol calls through. An HSA 1.0 spelling
    /// shares the entry of its successor.
    pub entry: Option<String>,
    /// The `Order` that the symbol passes as the Rust function's last argument.
    pub ordering: Option<&'static str>,
}

/// What stands in the parentheses of `#[export(...)]`.
pub struct Options {
    pub context: Context,
    pub is_command: bool,
    pub unguarded: bool,
    pub hot: bool,
    pub as_pointer: bool,
    pub no_symbol: bool,
    no_table_entry: bool,
    /// Each memory-order suffix, with today's spelling of it and its `Order`.
    orders: Vec<(Ident, &'static str, &'static str)>,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut words = Punctuated::<Ident, Token![,]>::parse_terminated(input)?.into_iter();
        let unstated =
            "first say whether the call may wait: `anywhere`, `locks`, `waits` or `timed`";
        let waiting = words.next().as_ref().and_then(Waiting::from_word);
        let mut options = Self {
            context: Context { waiting: waiting.ok_or(input.error(unstated))?, is_nested: false },
            is_command: false,
            unguarded: false,
            hot: false,
            as_pointer: false,
            no_symbol: false,
            no_table_entry: false,
            orders: Vec::new(),
        };
        for word in words {
            match word.to_string().as_str() {
                "nested" => options.context.is_nested = true,
                "command" => options.is_command = true,
                "hot" => options.hot = true,
                "unguarded" => options.unguarded = true,
                "as_pointer" => options.as_pointer = true,
                "no_symbol" => (options.as_pointer, options.no_symbol) = (true, true),
                "no_table_entry" => options.no_table_entry = true,
                "relaxed" => options.orders.push((word, "relaxed", "Relaxed")),
                "scacquire" | "acquire" => options.orders.push((word, "scacquire", "Acquire")),
                "screlease" | "release" => options.orders.push((word, "screlease", "Release")),
                "scacq_screl" | "acq_rel" => options.orders.push((word, "scacq_screl", "AcqRel")),
                _ => return Err(Error::new(word.span(), "not an option or an HSA memory order")),
            }
        }
        Ok(options)
    }
}

impl Options {
    /// Adds the parameters that every command of a stream has.
    pub fn complete(&self, signature: &mut Signature) {
        if self.is_command {
            signature.inputs.insert(0, syn::parse_quote!(stream: aqlite_stream_t));
            signature.inputs.push(syn::parse_quote!(order: In<aqlite_order_t>));
            signature.inputs.push(syn::parse_quote!(event: Out<aqlite_event_t>));
        }
    }

    /// The symbols of the function `signature`.
    pub fn spellings(&self, signature: &Signature) -> Vec<Spelling> {
        let name = signature.ident.to_string();
        if self.orders.is_empty() {
            let entry = (!self.no_table_entry && name.starts_with("hsa_")).then(|| name.clone());
            return vec![Spelling { name, entry, ordering: None }];
        }
        let spell = |&(ref suffix, current_suffix, ordering): &(Ident, &str, _)| Spelling {
            name: format!("{name}_{suffix}"),
            entry: Some(format!("{name}_{current_suffix}")),
            ordering: Some(ordering),
        };
        self.orders.iter().map(spell).collect()
    }
}

impl Spelling {
    /// The Rust parameters whose values come from C.
    pub fn parameters<'a>(&self, signature: &'a Signature) -> Vec<&'a PatType> {
        let count = signature.inputs.len() - usize::from(self.ordering.is_some());
        let typed = |argument: &'a FnArg| match argument {
            FnArg::Typed(parameter) => Some(parameter),
            FnArg::Receiver(_) => None,
        };
        signature.inputs.iter().take(count).filter_map(typed).collect()
    }
}

/// The calls that a table lists. `call(relaxed, scacquire)` stands for one with each suffix.
pub fn table_entries(table: &ItemEnum) -> Vec<String> {
    let spell = |entry: &syn::Variant| match &entry.fields {
        syn::Fields::Unit => vec![entry.ident.to_string()],
        suffixes => {
            suffixes.iter().map(|it| format!("{}_{}", entry.ident, it.to_token_stream())).collect()
        }
    };
    table.variants.iter().flat_map(spell).collect()
}

/// Parses items up to the end of the input.
pub fn all<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| input.parse())).collect()
}
