//! The drop-in library beside ROCr 6.3.3, which runs on the driver model.
//!
//! `cargo bench --bench rocr [-- ROW...]` installs both, measures each row in fresh processes that
//! take turns, and ends with lines `ratio ROW VALUE`. Above 1, aqlite is better. Some rows also
//! have a floor: the same work with no runtime.

mod floors;
mod hsa;
mod rows;
mod timing;

use aqlite_benches::median;
use aqlite_tests::c::{self, Link};
use aqlite_tests::driver_model::Machine;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROUNDS: usize = 5;
/// Stands for a library's path when the floor is measured.
const NO_LIBRARY: &str = "-";
/// Rows in which ROCr calls into the driver model with each store.
const INFLATED: [&str; 3] = ["stream", "pingpong_active", "handler_latency_1"];

fn geometric_mean(ratios: impl Iterator<Item = f64> + Clone) -> f64 {
    (ratios.clone().map(f64::ln).sum::<f64>() / ratios.count() as f64).exp()
}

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
        let floor = floors::of(name).filter(|_| library == NO_LIBRARY);
        println!("{}", floor.map_or_else(|| (row.measure)(Path::new(library)), |floor| floor()));
        // SAFETY: no precondition. Partner threads are still inside the runtime.
        unsafe { libc::_exit(0) };
    }
    for name in &arguments {
        assert!(rows::ALL.iter().any(|row| row.name == name), "no row is called {name}");
    }

    let this = env::current_exe().unwrap();
    let libraries = [rocr_library(), c::shared_library(), NO_LIBRARY.into()];
    let tool = c::compile("benches/benches/rocr/tool.c", Link::Tool);
    let mut ratios: Vec<(&str, f64)> = Vec::new();
    println!("{:<24}{:<5}{:>12}{:>12}{:>12}", "row", "unit", "ROCr", "aqlite", "floor");
    for row in rows::ALL {
        if !arguments.is_empty() && !arguments.iter().any(|name| name == row.name) {
            continue;
        }
        let sides = 2 + usize::from(floors::of(row.name).is_some());
        let mut samples: Vec<Vec<f64>> = vec![Vec::new(); sides];
        for _ in 0..ROUNDS {
            let on_model = Machine::new("gfx1100").command(&this);
            let commands = [on_model, c::command(&this), c::command(&this)];
            for (side, mut command) in commands.into_iter().enumerate().take(sides) {
                command.args(["--measure", row.name]).arg(&libraries[side]);
                command.envs(row.name.starts_with("intercept").then_some(("HSA_TOOLS_LIB", &tool)));
                samples[side].push(c::succeed(&mut command).0.trim().parse().unwrap());
            }
        }
        let medians: Vec<f64> = samples.into_iter().map(median).collect();
        let cells: String = medians.iter().map(|value| format!("{value:>12.2}")).collect();
        println!("{:<24}{:<5}{cells}", row.name, row.unit);
        ratios.push((row.name, medians[0] / medians[1]));
    }
    for (name, ratio) in &ratios {
        println!("ratio {name} {ratio:.2}");
    }
    if arguments.is_empty() {
        let fair = ratios.iter().filter(|(name, _)| !INFLATED.contains(name));
        let [all, fair] =
            [geometric_mean(ratios.iter().map(|row| row.1)), geometric_mean(fair.map(|row| row.1))];
        println!("geometric mean {all:.2}; {fair:.2} without {}", INFLATED.join(", "));
    }
}
