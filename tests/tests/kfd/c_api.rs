use aqlite_tests::c::{Link, compile};
use aqlite_tests::driver_model::Machine;

#[test]
fn the_c_api_drives_gpus() {
    let program = compile("tests/c/gpu.c", Link::Shared);
    for options in ["", "small-bar,no-atomics", "no-peers,apu"] {
        let machine = Machine::new("gfx90a,gfx1100").options(options);
        let mut command = machine.command(&program);
        command.env_remove("LD_LIBRARY_PATH").env_remove("ROCR_VISIBLE_DEVICES");
        let (output, _) = machine.output(&mut command);
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{options}: {complaints}");
    }
}
