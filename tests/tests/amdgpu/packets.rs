use aqlite_core::Error;
use aqlite_core::abi::AmdSignal;
use aqlite_core::amdgpu::{Chip, CodeCacheInvalidation, Link, SdmaEncoder, Stall, exception_cause};
use aqlite_core::transfer::{Pitched, Transfer};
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

fn whole(sdma: &mut SdmaEncoder, transfer: Result<Transfer, Error>) {
    let (transfer, mut position) = (transfer.unwrap(), 0);
    while position < transfer.bytes() {
        position += sdma.packet(&transfer, position);
    }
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
    let packets = encode(110000, "flags 1", |sdma| {
        sdma.wait(&dependency);
        sdma.begin(&signal, true);
        whole(sdma, Transfer::linear(0x2_0000_0001, 0x3_0000_0002, 10));
        whole(sdma, Transfer::fill(0x4_0000_0004, 12, &[0xCD, 0xAB, 0, 0]));
        sdma.end(&signal, true);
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
    let packets = encode(90010, "type 11\nflags 9", |sdma| {
        sdma.begin(&signal, false);
        sdma.end(&signal, false);
    });
    let (value, top) = halves(&signal, 8);
    assert_eq!(packets, [[5, value, top, !0], [5, value + 4, top, 0]]);
}

#[test]
fn long_transfers_are_split_to_fit_the_count_field() {
    for (version, count_bits) in [(90402, 22), (100100, 22), (90010, 30), (120001, 30)] {
        let bytes = (3 << 30) + 5;
        let mut next = 0;
        for packet in
            encode(version, "", |sdma| whole(sdma, Transfer::linear(1 << 40, 1 << 36, bytes)))
        {
            assert!(packet[1] >> count_bits == 0);
            assert_eq!(
                (packet[3], packet[4], packet[5], packet[6]),
                (next as u32, 16, next as u32, 256)
            );
            next += u64::from(packet[1]) + 1;
        }
        assert_eq!(next, bytes);
    }
    let fills = encode(90402, "", |sdma| whole(sdma, Transfer::fill(4, 12 << 20, &[7])));
    assert!(fills.iter().all(|packet| packet[4] < 0x3F_FFE0));
    assert_eq!(fills.iter().map(|packet| packet[4] + 4).sum::<u32>(), 12 << 20);
}

#[test]
fn a_rectangle_counts_the_largest_elements_that_its_sides_allow() {
    let side =
        |address, row_pitch, slice_pitch| Pitched { address, len: 1 << 20, row_pitch, slice_pitch };
    let aligned =
        || Transfer::rectangle(side(0x10_0000, 64, 640), side(0x20_0004, 48, 0), [32, 5, 2]);
    let packet =
        [0x8000_0401, 0x20_0004, 0, 0, 2 << 13, 14, 0x10_0000, 0, 0, 3 << 13, 39, 0x4_0001, 1];
    assert_eq!(encode(110000, "", |sdma| whole(sdma, aligned())), [packet]);
    let odd = || Transfer::rectangle(side(0x10_0003, 64, 0), side(0x20_0000, 48, 0), [32, 5, 1]);
    let packet = [0x401, 0x20_0000, 0, 0, 47 << 16, 0, 0x10_0000, 0, 3, 63 << 16, 0, 0x4_001F, 0];
    assert_eq!(encode(120001, "", |sdma| whole(sdma, odd())), [packet]);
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
        let kernels =
            [(Some(chip.vector_add()), 24), (chip.barrier_init(), 4), (Some(chip.blit()), 60)];
        for (image, argument_bytes) in
            kernels.into_iter().filter_map(|(kernel, bytes)| Some((kernel?.image(), bytes)))
        {
            let word = |at: usize| u32::from_le_bytes(image[at..at + 4].try_into().unwrap());
            assert_eq!(
                [word(0), word(4), word(8), word(16), word(20)],
                [0, 0, argument_bytes, 256, 0]
            );
            let end_program = if version < 110000 { 0xBF81_0000 } else { 0xBFB0_0000 };
            assert!((256..image.len()).step_by(4).any(|at| word(at) == end_program));
            assert!(image.len() <= 1024);
        }
    }
}
