//! The `#[export]` attribute of aqlite's C ABI.

mod blame;
mod context;
mod spelling;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use spelling::{Options, Spelling};
use syn::{ItemFn, ReturnType, Signature, Type, parse_macro_input};

/// Exports a function to C. The headers and the table of symbols are generated from the same
/// function, and its doc comment becomes the prototype's. A tool may replace an `hsa_*` call
/// through the API table.
///
/// The first option is required, and the header repeats it. It says whether the call may wait:
///
/// - `anywhere`: never, and an interrupt handler may make the call.
/// - `locks`: only for the library's locks, the OS and the GPU's driver.
/// - `waits`: also for the program's work or callbacks, or for another process.
/// - `timed`: as `waits`, but with a timeout of 0 as `anywhere`.
///
/// A call that returns a status is refused unless the runtime is running, keeps the runtime's
/// memory until it returns, and leaves its failure for `aqlite_last_error`. The other options are:
///
/// - `nested`: only the kernel or interceptor that was given the first argument may make the call.
/// - `relaxed, scacquire, acquire, ...`: one symbol for each memory-order suffix. The function's
///   last parameter is the `Order`, which C does not pass.
/// - `unguarded`: the call works with no runtime, or takes its own `Guard`, inline.
/// - `no_table_entry`: an `hsa_*` call that the API table does not hold.
/// - `no_symbol`: C gets the function only as a pointer.
#[proc_macro_attribute]
pub fn export(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let options = parse_macro_input!(options as Options);
    let mut function = parse_macro_input!(function as ItemFn);
    // One call may be built on others.
    function.vis = syn::parse_quote!(pub(crate));
    if returns_status(&function.sig) {
        blame::name_arguments(&mut function);
    }
    let spellings = options.spellings(&function.sig);
    let mut entries = spellings.iter().map(|spelling| Entry::new(&function, spelling, &options));
    if options.no_symbol {
        return entries.next().map(|entry| entry.pointer()).into_token_stream().into();
    }
    let symbols = entries.map(|entry| entry.symbol());
    let is_short = spellings[0].ordering.is_some() || options.unguarded;
    let inline = is_short.then(|| quote!(#[inline(always)]));
    quote! {
        #[allow(clippy::too_many_arguments)]
        #inline
        #function
        #(#symbols)*
    }
    .into()
}

/// For a helper whose parameters have the names that C knows: its failures name their argument, as
/// those of an exported call do.
#[proc_macro_attribute]
pub fn names_arguments(
    _: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let mut function = parse_macro_input!(function as ItemFn);
    blame::name_arguments(&mut function);
    function.into_token_stream().into()
}

fn returns_status(signature: &Signature) -> bool {
    matches!(&signature.output, ReturnType::Type(_, result)
        if matches!(&**result, Type::Path(path) if path.path.is_ident("hsa_status_t")))
}

/// The function that C calls.
struct Entry<'a> {
    function: &'a ItemFn,
    spelling: &'a Spelling,
    values: Vec<Ident>,
    /// Its parameters and its result.
    signature: TokenStream,
    /// Calls the Rust function.
    body: TokenStream,
}

impl<'a> Entry<'a> {
    fn new(function: &'a ItemFn, spelling: &'a Spelling, options: &Options) -> Self {
        let Signature { ident, output, .. } = &function.sig;
        let types: Vec<_> = spelling.parameters(&function.sig).iter().map(|p| &p.ty).collect();
        let values: Vec<_> = (0..types.len()).map(|at| format_ident!("argument{at}")).collect();
        let ordering = spelling.ordering.map(|ordering| {
            let ordering = format_ident!("{ordering}");
            quote!(::aqlite_core::Order::#ordering)
        });
        let name = blame::c_string(spelling.name.as_bytes());
        let call = quote!(unsafe { #ident(#(#values,)* #ordering) });
        let status = quote!(-> crate::status::CStatus);
        let (output, body) = match (returns_status(&function.sig), options.unguarded) {
            (false, _) => (quote!(#output), call),
            (true, true) => (status, quote!(crate::boundary::unguarded(#name, #call))),
            (true, false) => (status, quote!(crate::boundary::guarded(#name, || #call))),
        };
        let signature = quote!((#(#values: #types),*) #output);
        Self { function, spelling, values, signature, body }
    }

    fn pointer(&self) -> TokenStream {
        let Self { function, signature, body, .. } = self;
        let Signature { ident, unsafety, .. } = &function.sig;
        quote! {
            #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
            #unsafety extern "C" fn #ident #signature {
                #function
                #body
            }
        }
    }

    fn symbol(&self) -> TokenStream {
        let Self { spelling: Spelling { name, entry, .. }, values, signature, body, .. } = self;
        let through_table = entry.as_ref().map(|entry| {
            let entry = format_ident!("{entry}");
            quote! {
                #[cfg(feature = "tools")]
                if crate::hsa::api_table::is_in_force() {
                    ::aqlite_core::atomic::cold_path();
                    let entry = crate::hsa::api_table::Entry::#entry.get();
                    let entry: unsafe extern "C" fn #signature =
                        unsafe { ::core::mem::transmute(entry) };
                    return unsafe { entry(#(#values),*) };
                }
            }
        });
        // The API table finds the call's own code by this name, which the Makefile then hides.
        let own_name = (entry.as_ref() == Some(name)).then(|| {
            let own_name = format!("__aqlite_{name}");
            quote!(#[cfg_attr(feature = "tools", unsafe(export_name = #own_name))])
        });
        // A call of a few instructions is copied into its symbol, which saves a jump.
        let own = quote!(unsafe { own(#(#values),*) });
        let direct = if returns_status(&self.function.sig) { &own } else { body };
        quote! {
            #[allow(dead_code, unused_unsafe, clippy::undocumented_unsafe_blocks)]
            const _: () = {
                #own_name
                unsafe extern "C" fn own #signature {
                    #body
                }

                #[unsafe(export_name = #name)]
                unsafe extern "C" fn exported #signature {
                    #through_table
                    #direct
                }
            };
        }
    }
}
