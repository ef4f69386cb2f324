use aqlite_core::Error;
use aqlite_core::abi::AmdSignal;
use aqlite_core::amdgpu::{
    Chip, CodeCacheInvalidation, Link, SdmaEncoder, SignalUpdate, Stall, exception_cause,
};
use std::sync::atomic::Ordering::Relaxed;

fn chip(version: u32) -> Chip {
    Chip::from_version(version).unwrap()
}

fn encode(version: u32, link: &str, write: impl FnOnce(&mut SdmaEncoder)) -> Vec<Vec<u32>> {
    let mut packets = Vec::new();
    let link = Link::parse(format!("node_to 0\n{link}\n").as_bytes()).unwrap();
    write(&mut SdmaEncoder::new(chip(version), link, &mut |words| packets.push(words.to_vec())));
    packets
}

fn halves(signal: &AmdSignal, offset: u64) -> (u32, u32) {
    let address = signal.handle().0 + offset;
    (address as u32, (address >> 32) as u32)
}

#[test]
fn a_whole_transfer_on_gfx11() {
    let (dependency, signal) = (AmdSignal::new(1), AmdSignal::new(1));
    signal.event_mailbox.store(0x9_0000_0018, Relaxed);
    signal.event_id.store(3, Relaxed);
    let update = SignalUpdate { signal: &signal, timed: true };
    let packets = encode(110000, "flags 1", |sdma| {
        sdma.wait(&dependency);
        sdma.begin(update);
        sdma.copy(0x2_0000_0001, 0x3_0000_0002, 10);
        sdma.fill(0x4_0000_0004, 0xABCD, 3);
        sdma.end(update);
    });
    let (wait, high) = halves(&dependency, 8);
    let (base, top) = halves(&signal, 0);
    let expected: [&[u32]; 12] = [
        &[0xB000_0008, wait + 4, high, 0, !0, 0x0FFF_0004],
        &[0xB000_0008, wait, high, 0, !0, 0x0FFF_0004],
        &[0x20D, base + 32, top],
        &[8, 0, 0x8000_0000, 0, 0, 0],
        &[0x111, 0, 0xC3C0_0000, 0, 0],
        &[1, 9, 0, 2, 3, 1, 2],
        &[0x8000_000B, 4, 4, 0xABCD, 8],
        &[0x111, 0, 0x8040_0000, 0, 0],
        &[0x20D, base + 40, top],
        &[0x5E00_000A, base + 8, top, !0, !0, 0, 0, 0],
        &[0x3_0005, 0x18, 9, 3],
        &[6, 3],
    ];
    assert_eq!(packets, expected);
}

#[test]
fn without_atomics_the_final_value_is_stored() {
    let signal = AmdSignal::new(1 << 32);
    let update = SignalUpdate { signal: &signal, timed: false };
    let packets = encode(90010, "type 11\nflags 9", |sdma| {
        sdma.begin(update);
        sdma.end(update);
    });
    let (value, top) = halves(&signal, 8);
    assert_eq!(packets, [[5, value, top, !0], [5, value + 4, top, 0]]);
}

#[test]
fn long_transfers_are_split_to_fit_the_count_field() {
    for (version, count_bits) in [(90402, 22), (100100, 22), (90010, 30), (120001, 30)] {
        let bytes = (3 << 30) + 5;
        let mut next = 0;
        for packet in encode(version, "", |sdma| sdma.copy(1 << 40, 0, bytes)) {
            assert!(packet[1] >> count_bits == 0);
            assert_eq!(
                (packet[3], packet[4], packet[5], packet[6]),
                (next as u32, 0, next as u32, 256)
            );
            next += u64::from(packet[1]) + 1;
        }
        assert_eq!(next, bytes);
    }
    let fills = encode(90402, "", |sdma| sdma.fill(0, 7, 3 << 20));
    assert!(fills.iter().all(|packet| packet[4] < 0x3F_FFE0));
    assert_eq!(fills.iter().map(|packet| packet[4] + 4).sum::<u32>(), 12 << 20);
    assert!(encode(90402, "", |sdma| sdma.copy(8, 0, 0)).is_empty());
}

#[test]
fn code_cache_invalidation() {
    let old = CodeCacheInvalidation::new(chip(90402));
    assert_eq!(old.words(), [0xC005_5800, 0x2884_0000, !0, 0xFF, 0, 0, 0]);
    let new = CodeCacheInvalidation::new(chip(100300));
    assert_eq!(new.words(), [0xC006_5800, 0, !0, 0xFF, 0, 0, 0, 0x4381]);
    let packet = new.packet(0x7f00_0000_1000);
    assert_eq!(packet.format, 1);
    assert_eq!(packet.payload[..6], [0xC002_3F00, 0x1000, 0x7f00, 0x80_0008, 10, 0]);
}

#[test]
fn queue_errors_have_causes() {
    assert_eq!(Stall::decode(0), None);
    assert_eq!(Stall::decode(0x1), Some(Stall::Scratch { lanes: 64 }));
    assert_eq!(Stall::decode(0x400), Some(Stall::Scratch { lanes: 32 }));
    assert_eq!(Stall::decode(0x80), Some(Stall::Fault(Error::TooManyRegisters)));
    assert_eq!(Stall::decode(1 << 20), Some(Stall::Fault(Error::DeviceLost)));
    assert_eq!(exception_cause(0), None);
    assert_eq!(exception_cause(1), Some(Error::KernelTrap));
    assert_eq!(exception_cause(0b1010), Some(Error::IllegalInstruction));
    assert_eq!(exception_cause(1 << 19), Some(Error::InvalidPacket));
}

#[test]
fn built_in_kernels_start_with_a_descriptor_that_points_at_their_code() {
    for version in [90006, 90008, 90010, 90402, 100100, 100300, 110000, 120001] {
        let chip = chip(version);
        assert_eq!(chip.barrier_init().is_some(), version != 90402 && version < 110000);
        let kernels = [(Some(chip.vector_add()), 24), (chip.barrier_init(), 4)];
        for (image, argument_bytes) in
            kernels.into_iter().filter_map(|(kernel, bytes)| Some((kernel?.image(), bytes)))
        {
            let word = |at: usize| u32::from_le_bytes(image[at..at + 4].try_into().unwrap());
            assert_eq!(
                [word(0), word(4), word(8), word(16), word(20)],
                [0, 0, argument_bytes, 256, 0]
            );
            let end_program = if version < 110000 { 0xBF81_0000 } else { 0xBFB0_0000 };
            assert_eq!(word(image.len() - 4), end_program);
        }
    }
}
