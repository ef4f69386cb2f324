//! Seeded random C programs with no undefined behaviour, built on `prelude.h`.

use fastrand::Rng;

const INTEGERS: [&str; 8] = ["u32", "i32", "u64", "i64", "u16", "i16", "u8", "i8"];
const FLOATS: [&str; 3] = ["f32", "f64", "f16"];
const PAIRS: [&str; 3] = ["u16x2", "i16x2", "f16x2"];

/// `A`, `B` and `C` stand for operands of the type `T`, and `K` for a small constant.
#[rustfmt::skip]
const INTEGER_FORMS: &[&str] = &[
    "W(A) + W(B)", "W(A) - W(B)", "W(A) * W(B)", "W(A) * W(B) + W(C)", "W(A) + W(B) + W(C)",
    "A & B", "A | B", "A ^ B", "~A", "A & ~B", "A | B | C", "A ^ B ^ C", "A & B | C", "~(A ^ B)",
    "W(A) << amount(T, B)", "A >> amount(T, B)", "(W(A) << amount(T, K)) + W(B)",
    "(W(A) << amount(T, K)) | B", "A >> amount(T, K) & 0x1f", "divide_T(A, B)", "modulo_T(A, B)",
    "A / (K + 1)", "A % (K + 1)", "rotate_T(A, B)", "choose_T(A, B, C)", "high_product_T(A, B)",
    "E(min)(A, B)", "E(max)(A, B)", "E(min)(E(max)(A, B), C)", "E(max)(E(min)(A, B), C)",
    "E(max)(E(max)(A, B), C)", "E(min)(E(min)(A, B), C)", "add_sat_T(A, B)", "sub_sat_T(A, B)",
    "leading_T(A)", "trailing_T(A)", "ones_T(A)", "reverse_T(A)", "swap_T(A)", "magnitude_T(A)",
    // Clang 19 drops the masks if it can fuse this product with a 64-bit sum.
    "(W(A) & 0xffffff) * (W(B) & 0xffffff) ^ 1", "A & 0xff00ff | B & 0xff00ff00",
];
#[rustfmt::skip]
const FLOAT_FORMS: &[&str] = &[
    "A + B", "A - B", "A * B", "A / B", "-A", "E(abs)(A)", "-E(abs)(A) * B", "fused(A, B, C)",
    "fused((T)-A, B, E(abs)(C))", "E(sqrt)(A)", "E(floor)(A)", "E(ceil)(A)", "E(trunc)(A)",
    "E(rint)(A)", "E(round)(A)", "E(min)(A, B) + 0", "E(max)(A, B) + 0", "1 / A",
    "E(min)(E(max)(A, (T)0), (T)1) + 0", "E(max)(E(max)(A, B), C) + 0", "E(copysign)(A, plain_T(B))",
    "scale_T(A, K * 9 - 140)", "significand_T(A)",
];
const PAIR_FORMS: &[&str] = &[
    "add_T(A, B)",
    "sub_T(A, B)",
    "mul_T(A, B)",
    "mad_T(A, B, C)",
    "min_T(A, B)",
    "max_T(A, B)",
    "A.yx",
    "(T){A.y, B.x}",
];

struct Generator {
    rng: Rng,
    /// Whether to use only values that are the same for all work-items, and so the scalar unit.
    uniform: bool,
    /// How many of the functions may be called.
    functions: u32,
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    fn scalar_type(&mut self) -> &'static str {
        let types: &[_] = [&INTEGERS[..], &INTEGERS[..4], &FLOATS[..]][self.rng.usize(..3)];
        self.pick(types)
    }

    fn variable(&mut self, ty: &str) -> String {
        let number = if self.uniform { 0 } else { self.rng.u32(..3) };
        format!("{ty}_{number}")
    }

    fn condition(&mut self, depth: u32) -> String {
        let ty = self.scalar_type();
        let (a, b) = (self.value(ty, depth), self.value(ty, depth));
        let relation = self.pick(&["<", "<=", "==", "!=", ">", ">="]);
        match self.rng.u32(..8) {
            0 if depth > 0 => format!("({a} {relation} {b} && {})", self.condition(depth - 1)),
            1 if FLOATS.contains(&ty) => {
                format!("__builtin_isfpclass({a}, {})", self.rng.u32(..256) << 2)
            }
            2 => format!("!({a} {relation} {b})"),
            _ => format!("({a} {relation} {b})"),
        }
    }

    fn value(&mut self, ty: &'static str, depth: u32) -> String {
        let (is_float, is_pair) = (FLOATS.contains(&ty), PAIRS.contains(&ty));
        let inner = depth.saturating_sub(1);
        let text = match if depth == 0 { self.rng.u32(..5) } else { self.rng.u32(3..24) } {
            0 if is_float => {
                self.pick(&["0.5", "-1", "2", "4", "0.1", "-1e4", "0.15915494309189532"]).into()
            }
            0 if !is_pair => format!("{}ull", self.rng.u64(..) >> self.rng.u32(..64)),
            0..5 => self.variable(ty),
            5 | 6 => format!(
                "{} ? {} : {}",
                self.condition(inner),
                self.value(ty, inner),
                self.value(ty, inner)
            ),
            7..10 if is_pair => {
                let element = ["u16", "i16", "f16"][PAIRS.iter().position(|&it| it == ty).unwrap()];
                format!("({ty}){{{}, {}}}", self.value(element, inner), self.value(element, inner))
            }
            7..10 => match (self.scalar_type(), is_float) {
                (from, false) if FLOATS.contains(&from) => {
                    format!("TRUNCATE({ty}, {})", self.value(from, inner))
                }
                // LLVM converts these to halves in two steps, and so rounds twice.
                ("u64" | "i64" | "f64", true) if ty == "f16" => self.value("f32", inner),
                (from, _) => self.value(from, inner),
            },
            10 if !is_pair && !self.uniform => {
                format!("{ty}_array[{} & 7]", self.value("u32", inner))
            }
            11 if !is_pair && !is_float => {
                format!("(({ty} *)input)[{} & 63]", self.value("u32", inner))
            }
            12 if ty.ends_with("16") => {
                format!("{}.{}", self.variable(&format!("{ty}x2")), self.pick(&["x", "y"]))
            }
            13 if ty == "u64" && self.functions > 0 => {
                let (function, a, b) =
                    (self.rng.u32(..self.functions), self.value(ty, inner), self.value(ty, inner));
                format!("function{function}(input, {a}, {b})")
            }
            _ => {
                let forms = if is_pair {
                    PAIR_FORMS
                } else if is_float {
                    FLOAT_FORMS
                } else {
                    INTEGER_FORMS
                };
                let form = self.pick(forms).replace('T', ty);
                let form = form.replace('K', &self.rng.u32(..32).to_string());
                let operand = |letter| match letter {
                    'A' | 'B' | 'C' => self.value(ty, inner),
                    _ => letter.to_string(),
                };
                form.chars().map(operand).collect()
            }
        };
        format!("(({ty})({text}))")
    }

    fn block(&mut self, statements: u32, depth: u32) -> String {
        (0..statements).map(|_| self.statement(depth) + "\n").collect()
    }

    fn statement(&mut self, depth: u32) -> String {
        self.uniform = self.rng.u32(..4) == 0;
        let ty = if self.rng.u32(..8) == 0 { self.pick(&PAIRS) } else { self.scalar_type() };
        match self.rng.u32(..if depth == 0 { 12 } else { 16 }) {
            0 if !PAIRS.contains(&ty) => {
                format!("{ty}_array[{} & 7] = {};", self.value("u32", 1), self.value(ty, 2))
            }
            1 => {
                let (operation, ty) = (self.rng.usize(..7), self.rng.usize(..4));
                let name = ["add", "sub", "and", "or", "xor", "min", "max"][operation];
                let memory = self.pick(&["totals", "shared_totals"]);
                let value = self.value(INTEGERS[ty], 2);
                match self.functions {
                    FUNCTIONS => format!(
                        "ATOMIC({name}, {}, {memory} + {}, {value});",
                        INTEGERS[ty],
                        4 * operation + ty
                    ),
                    _ => format!("sum += {value};"),
                }
            }
            12 | 13 => format!(
                "if ({}) {{\n{}}} else {{\n{}}}",
                self.condition(1),
                self.block(2, depth - 1),
                self.block(1, depth - 1)
            ),
            14 => {
                let (count, stop) = (self.value("u32", 1), self.condition(0));
                format!(
                    "for (u32 left = {count} & 7; left; left--) {{\n{}if ({stop}) break;\n}}",
                    self.block(2, depth - 1)
                )
            }
            15 => {
                let (choice, first, second) =
                    (self.value("u32", 1), self.block(1, 0), self.block(1, 0));
                format!("switch ({choice} & 3) {{\ncase 0: {first}case 2: {second}}}")
            }
            _ => {
                // Each value joins the sum, so that a wrong one is seen even if it is overwritten.
                let number = if self.uniform { 0 } else { self.rng.u32(1..3) };
                format!("{ty}_{number} = {}; ADD({ty}, {ty}_{number});", self.value(ty, 2))
            }
        }
    }
}

const FUNCTIONS: u32 = 2;

pub fn generate(seed: u64) -> String {
    let mut generator = Generator { rng: Rng::with_seed(seed), uniform: false, functions: 0 };
    let mut source = include_str!("prelude.h").to_owned();
    for function in 0..FUNCTIONS {
        source += &format!("FUNCTION(function{function},\n{})\n", generator.block(3, 1));
        generator.functions += 1;
    }
    let (before, after) = (generator.block(14, 2), generator.block(14, 1));
    source + &format!("PHASE(before,\n{before})\nPHASE(after,\n{after})\nKERNEL\n")
}
