//! The `#[export]` attribute of aqlite's C ABI.

mod blame;
mod context;
mod pair;
mod spelling;

use pair::Pair;
use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use spelling::{Options, Spelling};
use syn::{Expr, ItemEnum, ItemFn, ReturnType, Signature, Stmt, Type, parse_macro_input};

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
/// A call that returns a status leaves its failure for `aqlite_last_error`, and is refused unless
/// the runtime is running. Its body is lent `system: &System`, which the macro adds as the first
/// parameter, and whose memory is kept until the call returns.
///
/// A `Callback` or a `List` is two parameters in C. The other options are:
///
/// - `command`: a stream's command. In C it takes `stream` first, and `order` and `event` last. Its
///   body ends with `enqueue(command)`, which is passed `system` and those three before `command`.
/// - `nested`: only the kernel or interceptor that was given the first argument may make the call.
/// - `relaxed, scacquire, acquire, ...`: one symbol for each memory-order suffix. The function's
///   last parameter is the `Order`, which C does not pass.
/// - `hot`: the guard that lends `system` is inline, which is faster and takes more code.
/// - `unguarded`: no `system`. The call works with no runtime, or takes its own `Guard`.
/// - `no_table_entry`: an `hsa_*` call that the API table does not hold.
/// - `as_pointer`: in Rust the name stands for the C function, which a table can then hold.
/// - `no_symbol`: the same, and C gets the function only as a pointer.
#[proc_macro_attribute]
pub fn export(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let options = parse_macro_input!(options as Options);
    let mut function = parse_macro_input!(function as ItemFn);
    // One call may be built on others.
    function.vis = syn::parse_quote!(pub(crate));
    options.complete(&mut function.sig);
    if options.is_command
        && let Some(Stmt::Expr(Expr::Call(call), None)) = function.block.stmts.last_mut()
    {
        let command = &call.args;
        call.args = syn::parse_quote!(system, stream, order, event, #command);
    }
    let spellings = options.spellings(&function.sig);
    let entries: Vec<_> =
        spellings.iter().map(|it| Entry::new(&function.sig, it, &options)).collect();
    if returns_status(&function.sig) {
        blame::name_arguments(&mut function);
        if !options.unguarded {
            let system = syn::parse_quote!(#[allow(unused_variables)] system: &System);
            function.sig.inputs.insert(0, system);
        }
    }
    let is_short = spellings[0].ordering.is_some() || options.unguarded || options.hot;
    let inline = is_short.then(|| quote!(#[inline(always)]));
    let inner = quote!(#[allow(clippy::too_many_arguments)] #inline #function);
    if options.as_pointer {
        let Signature { ident, unsafety, .. } = &function.sig;
        let Entry { signature, body, .. } = &entries[0];
        let pointer = match options.no_symbol {
            true => quote!(#unsafety extern "C" fn #ident #signature { #inner #body }),
            false => entries[0].symbol(ident, &inner),
        };
        return quote!(#[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)] #pointer).into();
    }
    let symbols = entries.iter().map(|entry| entry.symbol(&format_ident!("exported"), &quote!()));
    quote! {
        #inner
        #(
            #[allow(dead_code, unused_unsafe, clippy::undocumented_unsafe_blocks)]
            const _: () = { #symbols };
        )*
    }
    .into()
}

/// Defines `Entry`, `TABLE_LENGTHS` and `__aqlite_own_calls` from each API table's list of calls.
#[proc_macro]
pub fn api_tables(tables: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let parser = spelling::all::<ItemEnum>;
    let tables: Vec<_> =
        parse_macro_input!(tables with parser).iter().map(spelling::table_entries).collect();
    let lengths = tables.iter().map(Vec::len);
    let entries = tables.iter().flatten().map(|call| format_ident!("{call}"));
    let own_names = tables.iter().flatten().map(|call| own_name(call));
    let distances = own_names.map(|name| format!(".hidden {name}\n.long {name} - ."));
    quote! {
        /// A call that the tables hold.
        #[derive(Clone, Copy)]
        pub enum Entry { #(#entries),* }

        pub const TABLE_LENGTHS: &[usize] = &[#(#lengths),*];

        // The distance from each word to its call's own code. An array of addresses would cost every
        // process a relocation for each.
        ::core::arch::global_asm!(
            ".pushsection .rodata.__aqlite_own_calls, \"a\"",
            ".globl __aqlite_own_calls",
            ".hidden __aqlite_own_calls",
            ".p2align 2",
            "__aqlite_own_calls:",
            #(#distances,)*
            ".popsection",
        );
    }
    .into()
}

/// The name by which the API table finds a call's own code, and which the Makefile then hides.
fn own_name(call: &str) -> String {
    format!("__aqlite_{call}")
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
    spelling: &'a Spelling,
    returns_status: bool,
    values: Vec<Ident>,
    /// Its parameters and its result.
    signature: TokenStream,
    /// Calls the Rust function.
    body: TokenStream,
}

impl<'a> Entry<'a> {
    fn new(function: &Signature, spelling: &'a Spelling, options: &Options) -> Self {
        let Signature { ident, output, .. } = function;
        let (mut values, mut types) = (Vec::<Ident>::new(), Vec::<TokenStream>::new());
        let mut take = |c_type: TokenStream| {
            let value = format_ident!("argument{}", values.len());
            values.push(value.clone());
            types.push(c_type);
            value
        };
        let argument = |parameter: &syn::PatType| {
            let rust_type = &parameter.ty;
            let parts = match Pair::of(rust_type) {
                None => return take(quote!(#rust_type)).into_token_stream(),
                Some(Pair::Callback(_)) => {
                    [quote!(Option<unsafe extern "C" fn()>), quote!(*mut c_void)]
                }
                Some(Pair::List(element)) => [quote!(u32), quote!(In<#element>)],
            };
            let [first, second] = parts.map(&mut take);
            quote!(<#rust_type>::new(#first, #second))
        };
        let arguments: Vec<_> = spelling.parameters(function).into_iter().map(argument).collect();
        let ordering = spelling.ordering.map(|ordering| {
            let ordering = format_ident!("{ordering}");
            quote!(::aqlite_core::Order::#ordering)
        });
        let name = blame::c_string(spelling.name.as_bytes());
        let call =
            |system: TokenStream| quote!(unsafe { #ident(#system #(#arguments,)* #ordering) });
        let (alone, lent) = (call(quote!()), call(quote!(system,)));
        let (status, returns_status) = (quote!(-> CStatus), returns_status(function));
        let (output, body) = match (returns_status, options.unguarded) {
            (false, _) => (quote!(#output), alone),
            (true, true) => (status, quote!(crate::boundary::unguarded(#name, #alone))),
            (true, false) if options.hot => {
                let body = quote!(#[inline(always)] |system| #lent);
                let outcome = quote!(crate::boundary::instance::Guard::during(#body));
                (status, quote!(crate::boundary::unguarded(#name, #outcome)))
            }
            (true, false) => (status, quote!(crate::boundary::guarded(#name, |system| #lent))),
        };
        let signature = quote!((#(#values: #types),*) #output);
        Self { spelling, returns_status, values, signature, body }
    }

    /// The exported function, which Rust knows as `ident` and which holds the items `inner`.
    fn symbol(&self, ident: &Ident, inner: &TokenStream) -> TokenStream {
        let Self { spelling: Spelling { name, entry, .. }, values, signature, body, .. } = self;
        let through_table = entry.as_ref().map(|entry| {
            let entry = format_ident!("{entry}");
            quote! {
                #[cfg(feature = "tools")]
                if crate::boundary::api_table::is_in_force() {
                    ::aqlite_core::atomic::cold_path();
                    let entry = crate::boundary::api_table::Entry::#entry.get();
                    let entry: unsafe extern "C" fn #signature =
                        unsafe { ::core::mem::transmute(entry) };
                    return unsafe { entry(#(#values),*) };
                }
            }
        });
        let own_name = (entry.as_ref() == Some(name)).then(|| {
            let own_name = own_name(name);
            quote!(#[cfg_attr(feature = "tools", unsafe(export_name = #own_name))])
        });
        // A call of a few instructions is copied into its symbol, which saves a jump.
        let own = quote!(unsafe { own(#(#values),*) });
        let direct = if self.returns_status { &own } else { body };
        quote! {
            #[unsafe(export_name = #name)]
            unsafe extern "C" fn #ident #signature {
                #inner
                #own_name
                unsafe extern "C" fn own #signature {
                    #body
                }

                #through_table
                #direct
            }
        }
    }
}
