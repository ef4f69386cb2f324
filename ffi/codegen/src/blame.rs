//! Makes a function's failures name the argument that they are about.
//!
//! Each `expression?`, and the function's last expression, becomes `blame(expression, c"name")` if
//! the expression is about one parameter. Nothing is added to the path on which it succeeds.

use std::collections::BTreeSet;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprPath, FnArg, Item, ItemFn, Lit, LitByteStr, Pat, Stmt, Type, parse_quote};

/// The types whose methods fail only because of the pointer.
const POINTERS: [&str; 5] = ["In", "Out", "InOut", "List", "Callback"];

struct Parameter {
    name: String,
    /// Whether its type is one of [`POINTERS`].
    is_pointer: bool,
}

struct Blame(Vec<Parameter>);

/// Rewrites the body of a function that returns a `Result<_, Failure>`.
pub fn name_arguments(function: &mut ItemFn) {
    let mut blame = Blame(function.sig.inputs.iter().filter_map(parameter).collect());
    blame.visit_block_mut(&mut function.block);
    if let Some(Stmt::Expr(last, None)) = function.block.stmts.last_mut() {
        let is_ok = |call: &syn::ExprCall| name_of(&call.func).is_some_and(|name| name == "Ok");
        if !matches!(last, Expr::Call(call) if is_ok(call)) {
            blame.wrap(last, &parse_quote!(crate::failure::Failure));
        }
    }
}

/// A `&CStr` in a section of its own, which the linker drops along with its function. Literals share
/// one section, unless they hold a second zero byte.
pub fn c_string(text: &[u8]) -> Expr {
    let bytes = LitByteStr::new(&[text, b"\0\0"].concat(), proc_macro2::Span::call_site());
    parse_quote!(const { crate::failure::static_text(#bytes) })
}

fn parameter(argument: &FnArg) -> Option<Parameter> {
    let FnArg::Typed(argument) = argument else { return None };
    let Pat::Ident(pattern) = &*argument.pat else { return None };
    let value =
        if let Type::Reference(reference) = &*argument.ty { &reference.elem } else { &argument.ty };
    let is_pointer = matches!(&**value, Type::Path(path)
        if path.path.segments.iter().any(|segment| POINTERS.iter().any(|name| segment.ident == name)));
    // C does not pass the system.
    (pattern.ident != "system").then(|| Parameter { name: pattern.ident.to_string(), is_pointer })
}

fn name_of(expression: &Expr) -> Option<String> {
    let Expr::Path(path) = expression else { return None };
    Some(path.path.get_ident()?.to_string())
}

/// The plain names that an expression uses.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Visit<'_> for Names {
    fn visit_expr_path(&mut self, path: &ExprPath) {
        self.0.extend(path.path.get_ident().map(ToString::to_string));
    }
}

impl Blame {
    /// The pointer whose method is called, the value that is matched, or else the only parameter
    /// that the expression uses.
    fn subject(&self, expression: &Expr) -> Option<&Parameter> {
        let called = match expression {
            Expr::MethodCall(call) => name_of(&call.receiver),
            Expr::Match(matching) => return self.subject(&matching.expr),
            Expr::Loop(_) | Expr::If(_) => return None,
            _ => None,
        };
        let pointer = self.0.iter().find(|p| p.is_pointer && Some(&p.name) == called.as_ref());
        let mut names = Names::default();
        names.visit_expr(expression);
        let mut used = self.0.iter().filter(|parameter| names.0.contains(&parameter.name));
        pointer.or(used.next().filter(|_| used.next().is_none()))
    }

    fn wrap(&self, expression: &mut Expr, error: &Type) {
        if let Some(parameter) = self.subject(expression) {
            let name = c_string(parameter.name.trim_start_matches("r#").as_bytes());
            *expression = parse_quote!(crate::failure::blame::<_, #error>(#expression, #name));
        }
    }
}

impl VisitMut for Blame {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        // A closure's `?` does not leave the function.
        if !matches!(expression, Expr::Closure(_)) {
            visit_mut::visit_expr_mut(self, expression);
        }
        match expression {
            Expr::Try(attempt) => self.wrap(&mut attempt.expr, &parse_quote!(_)),
            Expr::Lit(syn::ExprLit { lit: Lit::CStr(text), .. }) => {
                *expression = c_string(text.value().as_bytes())
            }
            _ => {}
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
