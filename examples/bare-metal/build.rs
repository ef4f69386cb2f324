//! Links each image with the board's memory map and its start-up crate's script.

fn main() {
    let scripts: &[&str] = match std::env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("aarch64") => &["aarch64.ld", "image.ld"],
        Ok("arm") => &["link.x"],
        _ => &["riscv.ld", "link.x"],
    };
    println!("cargo::rustc-link-search={}/memory", env!("CARGO_MANIFEST_DIR"));
    scripts.iter().for_each(|script| println!("cargo::rustc-link-arg=-T{script}"));
    println!("cargo::rerun-if-changed=memory");
}
