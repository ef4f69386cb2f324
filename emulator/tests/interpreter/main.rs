//! The interpreter on machine code that needs no compiler: faults, scheduling and random code.

mod fuzz;
#[path = "../support/mod.rs"]
mod support;

use aqlite_core::Error;
use aqlite_core::abi::{Grid, KernelDispatch};
use aqlite_emulator::*;
use support::TestMachine;

fn fault_of(code: &[u32], bytes: usize) -> (Fault, u64) {
    let mut machine = TestMachine::default();
    let mut packet = machine.load_words(code, Grid::new_2d([16, 12], [8, 6]));
    packet.kernarg_address = machine.add(&vec![0u8; bytes][..]);
    (machine.run(&packet, Level::detect()).unwrap_err(), packet.kernarg_address)
}

#[test]
fn a_store_one_byte_past_an_allocation_names_its_work_item() {
    // Each work-item stores at 4 × (its y + 6 × its workgroup's y).
    #[rustfmt::skip]
    let code = [
        0xd6100001, 0x02291500, // v_bfe_u32 v1, v0, 10, 10
        0xd60b0001, 0x04050c03, // v_mad_u32_u24 v1, s3, 6, v1
        0x30020282, // v_lshlrev_b32 v1, 2, v1
        0xdc6a0000, 0x00000001, // global_store_b32 v1, v0, s[0:1]
        0xbfb00000, // s_endpgm
    ];
    let (fault, start) = fault_of(&code, 47);
    assert_eq!(fault.cause.error(), Error::MemoryFault);
    assert_eq!(
        fault.to_string(),
        format!(
            "work-item [0, 5, 0] of workgroup [0, 1, 0] writes 4 bytes at {:#x}, outside every \
             writable allocation, at offset 0x14: global_store_b32 v1, v0, s[0:1]",
            start + 44
        )
    );
}

#[test]
fn each_kind_of_fault_is_told_apart() {
    let outside = |space, address, writes| Cause::Outside { space, address, bytes: 4, writes };
    let cases: [(&[u32], Cause); 8] = [
        // ds_load_b32 v1, v0 offset:253
        (&[0xd8d800fd, 0x01000000], outside(Space::Group, 253, false)),
        // scratch_store_b32 off, v0, off offset:256
        (&[0xdc690100, 0x007c0000], outside(Space::Private, 256, true)),
        // s_load_b32 s8, s[2:3], 8
        (&[0xf4000201, 0xf8000008], outside(Space::Global, 8, false)),
        // ds_add_u32 v0, v0
        (&[0xd8000000, 0x00000000], Cause::Misaligned { address: 1 }),
        // s_setpc_b64 s[2:3]
        (&[0xbe804802], Cause::NoCode),
        // s_trap 2
        (&[0xbf900002], Cause::Trap(2)),
        // s_sethalt 1
        (&[0xbf820001], Cause::Halt),
        // v_wmma_f32_16x16x16_f16 v[0:7], v[0:7], v[0:7], v[0:7]
        (&[0xcc404000, 0x1c020100], Cause::IllegalInstruction),
    ];
    for (code, cause) in cases {
        assert_eq!(fault_of(code, 4).0.cause, cause);
    }
    assert!(fault_of(cases[7].0, 4).0.to_string().ends_with("at offset 0x0: cc404000 1c020100"));
}

#[test]
fn bad_packets_are_refused() {
    let mut machine = TestMachine::default();
    let good = machine.load_words(&[], Grid::SINGLE);
    let wave64 = aqlite_core::abi::KernelObject(machine.add(&[0u8; 64]));
    let cases = [
        (KernelDispatch { kernel_object: wave64, ..good }, Error::InvalidKernel),
        (KernelDispatch { grid_size: [0; 3], ..good }, Error::InvalidGrid),
        (KernelDispatch { workgroup_size: [1025, 1, 1], ..good }, Error::InvalidWorkgroup),
        (good.group_memory(MAX_GROUP_BYTES + 1), Error::GroupMemoryTooLarge),
        (
            KernelDispatch { private_segment_size: MAX_PRIVATE_BYTES + 1, ..good },
            Error::OutOfMemory,
        ),
    ];
    for (packet, error) in cases {
        assert_eq!(Launch::new(&packet, &machine).err(), Some(error));
    }
}

#[test]
fn storage_does_not_grow_with_the_grid() {
    let mut machine = TestMachine::default();
    let [small, large] = [1 << 12, u32::MAX].map(|items| {
        let launch =
            Launch::new(&machine.load_words(&[], Grid::new_1d(items, 64)), &machine).unwrap();
        (Execution::storage_bytes(&launch), Execution::scratch_bytes(&launch))
    });
    assert_eq!(small, large);
}

#[test]
fn resident_workgroups_can_wait_for_each_other() {
    // Each work-item adds one to a counter, and spins until all 512 have.
    #[rustfmt::skip]
    let spin = [
        0x7e020280, // v_mov_b32 v1, 0
        0x7e040281, // v_mov_b32 v2, 1
        0xdcd60000, 0x00000201, // global_atomic_add_u32 v1, v2, s[0:1]
        0xdc524000, 0x02000001, // global_load_b32 v2, v1, s[0:1] glc
        0x7c9a04ff, 0x00000200, // v_cmp_ne_u32 vcc_lo, 0x200, v2
        0xbfa4fffb, // s_cbranch_vccnz -5
        0xbfb00000, // s_endpgm
    ];
    // The 16 waves meet at the hardware's barrier instead, and trap unless the count is full.
    #[rustfmt::skip]
    let barrier = [
        0x7e020280, // v_mov_b32 v1, 0
        0x7e040281, // v_mov_b32 v2, 1
        0xdcd60000, 0x00000201, // global_atomic_add_u32 v1, v2, s[0:1]
        0x7e04028f, // v_mov_b32 v2, 15
        0xd8760000, 0x00000002, // ds_gws_barrier v2 gds
        0xdc524000, 0x02000001, // global_load_b32 v2, v1, s[0:1] glc
        0x7c9a04ff, 0x00000200, // v_cmp_ne_u32 vcc_lo, 0x200, v2
        0xbfa30001, // s_cbranch_vccz 1
        0xbf900002, // s_trap 2
        0xbfb00000, // s_endpgm
    ];
    for (code, threads) in [(&spin[..], 1), (&spin, 3), (&barrier, 1), (&barrier, 3)] {
        let mut machine = TestMachine::default();
        let mut packet = machine.load_words(code, Grid::new_1d(512, 64));
        packet.kernarg_address = machine.add(&0u32);
        machine.execute(&packet, |execution| {
            let run =
                || assert_eq!(machine.advance(execution, Level::detect(), 1 << 32), Ok(Step::Done));
            std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(run)));
        });
        assert_eq!(machine.read::<u32>(packet.kernarg_address), [512]);
    }
}

#[test]
fn an_endless_kernel_gives_its_thread_back() {
    let mut machine = TestMachine::default();
    // s_branch -1
    let packet = machine.load_words(&[0xbfa0_ffff], Grid::new_1d(u32::MAX, 1024));
    let step = machine.execute(&packet, |it| machine.advance(it, Level::detect(), 1000));
    assert_eq!(step, Ok(Step::Busy));
}
