//! The drop-in library beside ROCr 6.3.3, which runs on the driver model.
//!
//! `cargo bench --bench rocr [-- ROW...]` installs both, measures each row in fresh processes that
//! take turns, and ends with lines `ratio ROW VALUE`. Above 1, aqlite is better.

mod hsa;
mod rows;

use aqlite_benches::median;
use aqlite_tests::c::{self, Link};
use aqlite_tests::driver_model::Machine;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROUNDS: usize = 5;

fn rocr_library() -> PathBuf {
    let mut install = Command::new("bash");
    install.args(["-c", "source .ci/tools.sh && rocr_prefix"]).current_dir(c::repository());
    Path::new(c::succeed(&mut install).0.trim()).join("lib/libhsa-runtime64.so.1")
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, name, library] = &arguments[..]
        && flag == "--measure"
    {
        let row = rows::ALL.iter().find(|row| row.name == name).unwrap();
        println!("{}", (row.measure)(Path::new(library)));
        // SAFETY: no precondition. Partner threads are still inside the runtime.
        unsafe { libc::_exit(0) };
    }
    for name in &arguments {
        assert!(rows::ALL.iter().any(|row| row.name == name), "no row is called {name}");
    }

    let this = env::current_exe().unwrap();
    let libraries = [rocr_library(), c::shared_library()];
    let tool = c::compile("benches/benches/rocr/tool.c", Link::Tool);
    let mut ratios = String::new();
    println!("{:<24}{:<5}{:>12}{:>12}", "row", "unit", "ROCr", "aqlite");
    for row in rows::ALL {
        if !arguments.is_empty() && !arguments.iter().any(|name| name == row.name) {
            continue;
        }
        let mut samples: [Vec<f64>; 2] = Default::default();
        for _ in 0..ROUNDS {
            let commands = [Machine::new("gfx1100").command(&this), c::command(&this)];
            for (side, mut command) in commands.into_iter().enumerate() {
                command.args(["--measure", row.name]).arg(&libraries[side]);
                command.envs(row.name.starts_with("intercept").then_some(("HSA_TOOLS_LIB", &tool)));
                samples[side].push(c::succeed(&mut command).0.trim().parse().unwrap());
            }
        }
        let [rocr, ours] = samples.map(median);
        println!("{:<24}{:<5}{rocr:>12.2}{ours:>12.2}", row.name, row.unit);
        ratios += &format!("ratio {} {:.2}\n", row.name, rocr / ours);
    }
    print!("{ratios}");
}
