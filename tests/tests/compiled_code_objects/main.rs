//! The loader and the trap handler, on what clang emits. `.ci/run code-objects` compiles that and
//! runs this.

mod trap_handler;
mod wave;

use std::path::PathBuf;

use aqlite_core::Error;
use aqlite_core::abi::Grid;
use aqlite_core::code_object::printf::{self, Format};
use aqlite_core::code_object::{
    CodeObject, HiddenArguments, KernargLayout, KernelKind, Symbol, Target,
};
use aqlite_tests::code_object::exercise;

const BASE: u64 = 0x7f00_1234_0000;
const SUPPLIED: u64 = 0x5000_0000_0000;

fn directory() -> PathBuf {
    std::env::var_os("AQLITE_CODE_OBJECTS")
        .expect("the directory that tests/kernels/build filled")
        .into()
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(directory().join(name)).unwrap()
}

/// Each processor's object in each version, with its wavefront size.
fn matrix() -> impl Iterator<Item = (Vec<u8>, u8, u32)> {
    let processors =
        [("gfx90a", 64), ("gfx942", 64), ("gfx1030", 32), ("gfx1100", 32), ("gfx1201", 32)];
    (4..=6).flat_map(move |version| {
        processors.map(|(name, wave)| (read(&format!("{name}-v{version}.co")), version, wave))
    })
}

fn symbol<'a>(object: &CodeObject<'a>, name: &str) -> Symbol<'a> {
    object.symbols().find(|symbol| symbol.name == name.as_bytes()).expect(name)
}

#[test]
fn every_target_of_the_compiler_is_recognised() {
    let files: Vec<_> = directory().join("targets").read_dir().unwrap().flatten().collect();
    assert!(files.len() >= 39);
    for file in files {
        let id = format!("amdgcn-amd-amdhsa--{}", file.file_name().display());
        let target = CodeObject::parse(&std::fs::read(file.path()).unwrap()).expect(&id).target();
        assert_eq!(target.to_string(), id);
        assert_eq!(Target::parse(id.as_bytes()), Ok(target));
    }
}

#[test]
fn variables_are_loaded_and_relocated() {
    let variants = ["stripped.co", "based.co", "static-relocations.co", "two-notes.co"].map(read);
    for file in matrix().map(|it| it.0).chain(variants) {
        let object = CodeObject::parse(&file).unwrap();
        let mut image = vec![0xee; object.image_size() as usize];
        assert!(image.len() < 0x10000);
        assert_eq!(object.load(&mut image, BASE, &mut |_| None), Err(Error::UndefinedSymbol));
        object
            .load(&mut image, BASE, &mut |name| (name != b"optional").then_some(SUPPLIED))
            .unwrap();

        let [counter, zeroed, table, pointers] =
            ["counter", "zeroed", "table", "pointers"].map(|name| symbol(&object, name));
        let bytes = |symbol: Symbol<'_>| &image[symbol.offset as usize..][..symbol.size as usize];
        assert_eq!(bytes(counter), [7, 0, 0, 0]);
        assert_eq!(bytes(table), [1, 0, 2, 0, 3, 0]);
        assert_eq!((bytes(zeroed), zeroed.align), (&[0; 5000][..], 512));
        assert_eq!((table.is_constant, counter.is_constant), (true, false));
        let pointer = |index: usize| u64::from_le_bytes(bytes(pointers).as_chunks().0[index]);
        assert_eq!([0, 2, 3].map(pointer), [BASE + counter.offset, SUPPLIED + 8, 0]);
        assert_eq!(image[(pointer(1) - BASE) as usize], 12);
    }
}

#[test]
fn descriptors_agree_with_metadata() {
    for (file, version, wavefront_size) in matrix() {
        let object = CodeObject::parse(&file).unwrap();
        assert_eq!(object.version(), version);
        let mut kinds = Vec::new();
        for symbol in object.symbols() {
            let Some(descriptor) = symbol.kernel else {
                continue;
            };
            let metadata = object.kernel_metadata(symbol.name).unwrap();
            assert_eq!(descriptor.kernarg_size, metadata.kernarg_size);
            assert_eq!(descriptor.group_segment_size, metadata.group_segment_size);
            assert_eq!(descriptor.private_segment_size, metadata.private_segment_size);
            assert_eq!([descriptor.wavefront_size(), metadata.wavefront_size], [wavefront_size; 2]);
            if version >= 5 && metadata.kind == KernelKind::Normal {
                let dynamic = metadata.name == b"indirect";
                assert_eq!(
                    [descriptor.uses_dynamic_stack(), metadata.uses_dynamic_stack],
                    [dynamic; 2]
                );
            }
            kinds.push(metadata.kind);
        }
        assert_eq!(kinds.len(), 3);
        assert!(kinds.contains(&KernelKind::Init));
        assert_eq!(symbol(&object, "vector_add.kd").kernel.unwrap().group_segment_size, 256);
    }
}

#[test]
fn hidden_arguments_follow_each_version_s_layout() {
    let mut hidden = HiddenArguments::default();
    (hidden.global_offset[0], hidden.hostcall_buffer) = (5, 6);
    for (file, version, _) in matrix() {
        let kernel = CodeObject::parse(&file).unwrap().kernel_metadata(b"vector_add.kd").unwrap();
        let layout = KernargLayout::new(&kernel).unwrap();
        assert_eq!(layout.explicit_size(), 25);
        let mut kernarg = vec![0xaa; layout.size() as usize];
        assert_eq!(
            layout.write_hidden(&mut kernarg, Grid::new_1d(64, 32), &hidden),
            Err(Error::InvalidWorkgroup)
        );
        layout.write_hidden(&mut kernarg, Grid::new_1d(200, 64), &hidden).unwrap();
        let (size, bytes): (usize, &[(usize, u8)]) = match version {
            4 => (56, &[(0, 5), (24, 6)]),
            _ => (
                256,
                &[
                    (0, 3),
                    (4, 1),
                    (8, 1),
                    (12, 64),
                    (14, 1),
                    (16, 1),
                    (18, 8),
                    (40, 5),
                    (64, 1),
                    (80, 6),
                ],
            ),
        };
        let mut expected = vec![0; size];
        bytes.iter().for_each(|&(offset, byte)| expected[offset] = byte);
        assert_eq!(kernarg[32..], expected);
    }
}

#[test]
fn the_notes_of_all_linked_files_are_read() {
    let file = read("two-notes.co");
    let object = CodeObject::parse(&file).unwrap();
    assert_eq!(object.kernel_metadata(b"print.kd").unwrap().name, b"print");
    assert_eq!(object.kernel_metadata(b"indirect.kd").unwrap().name, b"indirect");
}

#[test]
fn the_compiler_s_printf_records_are_decoded() {
    let opencl = "plain: 100%\n   -3|3   |3298534883328|d\nthree and cu\n1.500 1.500000e+00 0.1\n\
                  -3,3 0x3,0,0xff 1.50,-2.00,0.25,1000.00 1.5,1e+20\n";
    let hip = "plain: 100%\n -3|-1099511627776|eight ch|1.50\nchosen at run time 3\n";
    for (name, expected) in [("opencl", opencl), ("hip", hip)] {
        let (file, records) = (read(&format!("{name}.co")), read(&format!("{name}.records")));
        let object = CodeObject::parse(&file).unwrap();
        let mut formats: Vec<Format<'_>> = Vec::new();
        let mut keep = |format| {
            formats.push(format);
            Ok(())
        };
        object.for_each_printf_format(&mut keep).unwrap();
        let mut text = Vec::new();
        let find = |id| formats.iter().copied().find(|format| format.id() == id);
        printf::decode(&records, formats[0].dialect(), &find, &mut |_, piece| text.extend(piece))
            .unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), expected);
        let kernel = object.kernel_metadata(b"print.kd").unwrap();
        let layout = KernargLayout::new(&kernel).unwrap();
        assert!(layout.takes_printf_buffer());
        assert!(layout.takes_hostcall_buffer());
    }
}

#[test]
fn damaged_and_unlinked_files_are_refused_without_a_panic() {
    assert_eq!(exercise::code_object(&read("unlinked.o")), Err(Error::UnlinkedCodeObject));
    let mut file = read("opencl.co");
    assert_eq!(exercise::code_object(&file), Ok(()));
    let mut refused = 0;
    for place in 0..file.len() {
        assert_eq!(exercise::code_object(&file[..place]), Err(Error::TruncatedCodeObject));
        for flip in [0x01, 0x80, 0xff] {
            file[place] ^= flip;
            refused += usize::from(exercise::code_object(&file).is_err());
            file[place] ^= flip;
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn a_short_hidden_block_and_a_bound_on_workgroups_are_respected() {
    let file = read("attributes.co");
    let kernel = CodeObject::parse(&file).unwrap().kernel_metadata(b"bounded.kd").unwrap();
    assert!(kernel.arguments().any(|argument| argument.offset >= kernel.kernarg_size));
    let (layout, mut kernarg) = (KernargLayout::new(&kernel).unwrap(), [0xaa; 272]);
    let mut write = |size| {
        layout.write_hidden(&mut kernarg, Grid::new_2d(size, [16, 4]), &HiddenArguments::default())
    };
    assert_eq!(write([65, 8]), Err(Error::InvalidGrid));
    assert_eq!(write([64, 9]), Err(Error::InvalidGrid));
    assert_eq!(write([64, 8]), Ok(()));
    assert_eq!(kernarg[8..16], [4, 0, 0, 0, 2, 0, 0, 0]);
    assert_eq!((layout.size(), &kernarg[64..]), (64, &[0xaa; 208][..]));
}
