//! Links the image with the board's memory map and its runtime crate's script.

fn main() {
    let architecture = std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    let runtime = if architecture == "riscv64" { "link.x" } else { "image.ld" };
    println!("cargo::rustc-link-arg=-T{}/memory/{architecture}.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=-T{runtime}");
    println!("cargo::rerun-if-changed=memory");
}
