use aqlite_core::Error::{self, *};
use aqlite_core::code_object::CodeObject;
use aqlite_tests::code_object::{Relocation, Sample};

const BASE: u64 = 0x7f12_3456_0000;

fn load(sample: &Sample, external: Option<u64>) -> Result<Vec<u8>, Error> {
    let file = sample.build();
    let mut image = vec![0xee; Sample::IMAGE_SIZE as usize];
    CodeObject::parse(&file)?
        .load(&mut image, BASE, &mut |name| external.filter(|_| name == b"outside"))?;
    Ok(image)
}

fn pointers(image: &[u8]) -> [u64; 4] {
    let words = image[Sample::POINTERS as usize..].as_chunks().0;
    std::array::from_fn(|index| u64::from_le_bytes(words[index]))
}

#[test]
fn segments_are_copied_relocated_and_zero_filled() {
    let image = load(&Sample::default(), None).unwrap();
    assert_eq!(image[Sample::TABLE as usize..][..4], [1, 2, 3, 4]);
    assert_eq!(image[Sample::COUNTER as usize], 7);
    assert_eq!(pointers(&image), [BASE + Sample::COUNTER, BASE + Sample::TABLE + 2, 0, 0]);
    assert!(!image.contains(&0xee));
}

#[test]
fn narrow_relocations_write_four_bytes() {
    let relocation = |offset, kind| Relocation {
        offset: Sample::POINTERS + offset,
        kind,
        symbol: 3,
        addend: -16,
    };
    let relocations =
        vec![relocation(0, 1), relocation(8, 2), relocation(16, 6), relocation(24, 0)];
    let image = load(&Sample { relocations, ..Sample::default() }, None).unwrap();
    assert_eq!(pointers(&image), [0x3456_1200, 0x7f12, 0x3456_1200, 0]);
}

#[test]
fn external_variables_must_be_supplied_unless_weak() {
    let mut sample = Sample::default().with_external("outside");
    assert_eq!(pointers(&load(&sample, Some(0x1000)).unwrap())[2], 0x1004);
    assert_eq!(load(&sample, None), Err(UndefinedSymbol));
    sample.symbols[5].info = 0x20;
    assert_eq!(pointers(&load(&sample, None).unwrap())[2], 4);
}

#[test]
fn only_exported_objects_are_listed() {
    let mut sample = Sample::default().with_external("outside");
    sample.symbols[3].info = 0x01;
    sample.symbols[4].info = 0x12;
    // At an odd address, and with bytes after the end, as inside a bundle.
    let file = [&[0][..], &sample.build(), &[0xff; 9]].concat();
    let object = CodeObject::parse(&file[1..]).unwrap();
    let symbols: Vec<_> = object.symbols().collect();
    let facts: Vec<_> = (symbols.iter())
        .map(|it| (it.name, it.offset, it.size, it.is_constant, it.kernel.is_some()))
        .collect();
    assert_eq!(
        facts,
        [
            (&b"scale.kd"[..], Sample::DESCRIPTOR, 64, true, true),
            (b"table", Sample::TABLE, 4, true, false),
            (b"counter", Sample::COUNTER, 4, false, false),
        ]
    );
    assert_eq!(object.symbol(symbols[2].index), Some(symbols[2]));
    assert_eq!(object.symbol(99), None);
}

#[test]
fn the_image_must_be_large_enough_and_aligned() {
    let file = Sample::default().build();
    let object = CodeObject::parse(&file).unwrap();
    assert_eq!((object.image_size(), object.image_align()), (Sample::IMAGE_SIZE, 4096));
    let mut image = vec![0; Sample::IMAGE_SIZE as usize];
    assert_eq!(object.load(&mut image[1..], BASE, &mut |_| None), Err(InvalidArgument));
    assert_eq!(object.load(&mut image, BASE + 256, &mut |_| None), Err(InvalidArgument));
}

#[test]
fn every_prefix_is_truncated() {
    let file = Sample::default().build();
    for len in 0..file.len() {
        assert_eq!(CodeObject::parse(&file[..len]).err(), Some(TruncatedCodeObject), "{len}");
    }
}

#[test]
fn each_damaged_header_field_has_its_error() {
    let good = Sample::default().build();
    let data_segment = 64 + 56;
    let section = |index: usize| good.len() - 64 * (6 - index);
    let entry_offset = Sample::DESCRIPTOR as usize + 16;
    let cases: &[(usize, &[u8], Error)] = &[
        (0, b"__CLANG_OFFLOAD_BUNDLE__", NotACodeObject),
        (4, &[1], NotACodeObject),
        (5, &[2], NotACodeObject),
        (7, &[65], NotACodeObject),
        (18, &[62], NotACodeObject),
        (16, &[1], UnlinkedCodeObject),
        (16, &[4], MalformedCodeObject),
        (40, &[0; 8], MalformedCodeObject),
        (54, &[55], MalformedCodeObject),
        (56, &[0], MalformedSegment),
        (data_segment + 8, &[0xff; 8], TruncatedCodeObject),
        (data_segment + 16, &[0x10, 0], MalformedSegment),
        (data_segment + 40, &[1, 0], MalformedSegment),
        (data_segment + 40, &[0xff; 8], MalformedSegment),
        (data_segment + 48, &[3], MalformedSegment),
        (section(3) + 4, &[1], MalformedSymbol),
        (section(3) + 40, &[9], MalformedSymbol),
        (section(3) + 56, &[16], MalformedSymbol),
        (section(4) + 32, &[3], MalformedSymbol),
        (section(4) + 35, &[1], TruncatedCodeObject),
        (section(5) + 4, &[9], UnsupportedRelocation),
        (section(5) + 32, &[25], MalformedRelocation),
        (entry_offset, &[4], MalformedKernelDescriptor),
        (entry_offset + 3, &[1], MalformedKernelDescriptor),
    ];
    for &(offset, bytes, error) in cases {
        let mut file = good.clone();
        file[offset..][..bytes.len()].copy_from_slice(bytes);
        assert_eq!(CodeObject::parse(&file).err(), Some(error), "at {offset}");
    }
}

#[test]
fn each_damaged_table_entry_has_its_error() {
    let error_of = |damage: fn(&mut Sample)| {
        let mut sample = Sample::default();
        damage(&mut sample);
        CodeObject::parse(&sample.build()).unwrap_err()
    };
    assert_eq!(error_of(|it| it.symbols[4].size += 1), MalformedSymbol);
    assert_eq!(error_of(|it| it.symbols[4].section = 7), MalformedSymbol);
    assert_eq!(error_of(|it| it.symbols[0].value += 8), MalformedKernelDescriptor);
    assert_eq!(error_of(|it| it.symbols[0].value = 0x200), MalformedKernelDescriptor);
    assert_eq!(error_of(|it| it.relocations[0].symbol = 6), MalformedRelocation);
    assert_eq!(
        error_of(|it| it.relocations[0].offset = Sample::IMAGE_SIZE - 7),
        MalformedRelocation
    );
    assert_eq!(error_of(|it| it.relocations[0].kind = 7), UnsupportedRelocation);
}
