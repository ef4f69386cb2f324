use aqlite_tests::c::{Link, compile};
use aqlite_tests::driver_model::Machine;
use std::path::Path;

fn run(program: &Path, machine: &Machine) {
    let mut command = machine.command(program);
    command.env_remove("LD_LIBRARY_PATH").env_remove("ROCR_VISIBLE_DEVICES");
    let (output, _) = machine.output(&mut command);
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{machine:?}: {complaints}");
}

#[test]
fn the_c_api_drives_gpus() {
    let program = compile("tests/c/gpu.c", Link::Shared);
    for options in ["", "small-bar,no-atomics", "no-peers,apu"] {
        run(&program, &Machine::new("gfx90a,gfx1100").options(options));
    }
}

#[test]
fn the_newer_calls_drive_gpus() {
    let machine = Machine::new("gfx942,gfx942").options("xnack");
    run(&compile("tests/c/gpu_current.c", Link::Shared), &machine);
}
