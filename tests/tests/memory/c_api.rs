use aqlite_tests::c::{Link, compile, shared_library};
use aqlite_tests::driver_model::Machine;

fn run(name: &str, link: Link, machine: &Machine) {
    let mut command = machine.command(compile(&format!("tests/c/{name}.c"), link));
    command.env_remove("LD_LIBRARY_PATH").env_remove("ROCR_VISIBLE_DEVICES");
    let (output, _) = machine.output(command.env("AQLITE_LIB", shared_library()));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn gpu_memory() {
    run("gpu_memory", Link::Shared, &Machine::new("gfx942,gfx1100").options("small-bar"));
}

#[test]
fn reload() {
    run("reload", Link::Neither, &Machine::new("gfx942,gfx1100"));
}

#[test]
fn virtual_memory() {
    run("virtual_memory", Link::Shared, &Machine::new("gfx942,gfx942").options("xgmi"));
}
