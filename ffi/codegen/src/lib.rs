//! The `#[export]` attribute of aqlite's C ABI.

mod spelling;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use spelling::{Spelling, spellings};
use syn::{ItemFn, Signature, parse_macro_input};

/// Exports a function to C. The headers and the table of symbols are generated from the same
/// function, and its doc comment becomes the prototype's.
///
/// - `#[export]`: one symbol. A tool may replace an `hsa_*` call through the API table.
/// - `#[export(no_table_entry)]`: an `hsa_*` call that the table does not hold.
/// - `#[export(relaxed, scacquire, acquire, ...)]`: one symbol for each memory-order suffix. The
///   function's last parameter is the `Order`, which C does not pass.
#[proc_macro_attribute]
pub fn export(
    arguments: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let function = parse_macro_input!(function as ItemFn);
    let spellings = match spellings(&function.sig, arguments.into()) {
        Ok(spellings) => spellings,
        Err(error) => return error.to_compile_error().into(),
    };
    let symbols = spellings.iter().map(|spelling| symbol(&function.sig, spelling));
    let inline = spellings[0].ordering.map(|_| quote!(#[inline(always)]));
    quote! {
        #[allow(clippy::too_many_arguments)]
        #inline
        #function
        #(#symbols)*
    }
    .into()
}

fn symbol(signature: &Signature, spelling: &Spelling) -> TokenStream {
    let Signature { ident: function, output, .. } = signature;
    let name = &spelling.name;
    let types: Vec<_> = spelling.parameters(signature).iter().map(|p| &p.ty).collect();
    let values: Vec<_> = (0..types.len()).map(|index| format_ident!("argument{index}")).collect();
    let ordering = spelling.ordering.map(|ordering| {
        let ordering = format_ident!("{ordering}");
        quote!(::aqlite_core::Order::#ordering)
    });
    let through_table = spelling.entry.as_ref().map(|entry| {
        let entry = format_ident!("{entry}");
        quote! {
            #[cfg(feature = "tools")]
            if crate::linux::api_table::is_in_force() {
                ::aqlite_core::atomic::cold_path();
                let entry = crate::linux::api_table::Entry::#entry.get();
                let entry: unsafe extern "C" fn(#(#types),*) #output =
                    unsafe { ::core::mem::transmute(entry) };
                return unsafe { entry(#(#values),*) };
            }
        }
    });
    // The API table finds the call's own code by this name, which the Makefile then hides.
    let own = (spelling.entry.as_ref() == Some(name)).then(|| {
        let own_name = format!("__aqlite_{name}");
        quote! {
            #[cfg(feature = "tools")]
            #[unsafe(export_name = #own_name)]
            unsafe extern "C" fn own(#(#values: #types),*) #output {
                unsafe { #function(#(#values,)* #ordering) }
            }
        }
    });
    quote! {
        #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
        const _: () = {
            #own

            #[unsafe(export_name = #name)]
            unsafe extern "C" fn exported(#(#values: #types),*) #output {
                #through_table
                unsafe { #function(#(#values,)* #ordering) }
            }
        };
    }
}
