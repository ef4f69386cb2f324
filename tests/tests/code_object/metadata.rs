use aqlite_core::Error::{self, *};
use aqlite_core::abi::Grid;
use aqlite_core::code_object::{CodeObject, HiddenArguments, KernargLayout};
use aqlite_tests::code_object::{Sample, Value};

fn layout_of(kernel: Value) -> Result<KernargLayout, Error> {
    let file = Sample { kernels: vec![kernel], ..Sample::default() }.build();
    KernargLayout::new(&CodeObject::parse(&file)?.kernel_metadata(b"scale.kd")?)
}

fn layout_with(key: &'static str, value: Value) -> Result<KernargLayout, Error> {
    layout_of(Value::Map(vec![(key, value), (".symbol", "scale.kd".into())]))
}

#[test]
fn every_hidden_argument_lands_where_llvm_puts_it() {
    let expected: &[(&str, u64, u64, u64)] = &[
        ("hidden_block_count_x", 0, 4, 14),
        ("hidden_block_count_y", 4, 4, 5),
        ("hidden_block_count_z", 8, 4, 21),
        ("hidden_group_size_x", 12, 2, 7),
        ("hidden_group_size_y", 14, 2, 6),
        ("hidden_group_size_z", 16, 2, 4),
        ("hidden_remainder_x", 18, 2, 2),
        ("hidden_remainder_y", 20, 2, 1),
        ("hidden_remainder_z", 22, 2, 0),
        ("hidden_none", 24, 8, 0),
        ("hidden_global_offset_x", 40, 8, 101),
        ("hidden_global_offset_y", 48, 8, 102),
        ("hidden_global_offset_z", 56, 8, 103),
        ("hidden_grid_dims", 64, 2, 3),
        ("hidden_printf_buffer", 72, 8, 104),
        ("hidden_hostcall_buffer", 80, 8, 105),
        ("hidden_multigrid_sync_arg", 88, 8, 106),
        ("hidden_heap_v1", 96, 8, 107),
        ("hidden_default_queue", 104, 8, 108),
        ("hidden_completion_action", 112, 8, 109),
        ("hidden_dynamic_lds_size", 120, 4, 110),
        ("hidden_private_base", 192, 4, 111),
        ("hidden_shared_base", 196, 4, 112),
        ("hidden_queue_ptr", 200, 8, u64::MAX),
    ];
    let mut hidden = HiddenArguments::default();
    hidden.global_offset = [101, 102, 103];
    (hidden.printf_buffer, hidden.hostcall_buffer, hidden.multigrid_sync) = (104, 105, 106);
    (hidden.heap, hidden.default_queue, hidden.completion_action) = (107, 108, 109);
    (hidden.dynamic_group_size, hidden.private_base, hidden.shared_base) = (110, 111, 112);
    hidden.queue = u64::MAX;

    let mut arguments = vec![("by_value", 0, 12)];
    let mut wanted = [0; 280];
    wanted[..12].fill(0xaa);
    wanted[272..].fill(0xaa);
    for &(kind, offset, size, value) in expected {
        arguments.push((kind, 16 + offset, size));
        wanted[16 + offset as usize..][..size as usize]
            .copy_from_slice(&value.to_le_bytes()[..size as usize]);
    }
    let layout = layout_of(Sample::kernel(&arguments)).unwrap();
    assert_eq!((layout.explicit_size(), layout.size(), layout.align()), (12, 272, 32));
    let (grid, mut kernarg) = (Grid::new_3d([100, 31, 84], [7, 6, 4]), [0xaa; 280]);
    layout.write_hidden(&mut kernarg, grid, &hidden).unwrap();
    assert_eq!(kernarg, wanted);
    assert_eq!(layout.write_hidden(&mut kernarg[..271], grid, &hidden), Err(InvalidArgument));
}

#[test]
fn a_grid_that_the_kernel_was_not_compiled_for_is_refused() {
    let write = |layout: KernargLayout, grid| {
        layout.write_hidden(&mut [], grid, &HiddenArguments::default())
    };
    let bounded = layout_with(".max_flat_workgroup_size", 256.into()).unwrap();
    assert_eq!(write(bounded, Grid::new_2d([20, 20], [16, 16])), Ok(()));
    assert_eq!(write(bounded, Grid::new_2d([20, 20], [16, 17])), Err(InvalidWorkgroup));
    assert_eq!(write(bounded, Grid::new_1d(20, 0)), Err(InvalidWorkgroup));
    assert_eq!(write(bounded, Grid::new_1d(0, 1)), Err(InvalidGrid));
    let flattened = Grid { dimensions: 1, ..Grid::new_2d([4, 4], [2, 2]) };
    assert_eq!(write(bounded, flattened), Err(InvalidGrid));

    let size = Value::Array(vec![64.into(), 1.into(), 1.into()]);
    let exact = layout_with(".reqd_workgroup_size", size).unwrap();
    assert_eq!(write(exact, Grid::new_1d(100, 64)), Ok(()));
    assert_eq!(write(exact, Grid::new_1d(100, 32)), Err(InvalidWorkgroup));

    let uniform = layout_with(".uniform_work_group_size", 1.into()).unwrap();
    assert_eq!(write(uniform, Grid::new_1d(128, 64)), Ok(()));
    assert_eq!(write(uniform, Grid::new_1d(100, 64)), Err(InvalidGrid));
}

#[test]
fn unknown_values_of_any_depth_are_passed_over() {
    let deep = [vec![0x91; 200_000], vec![0xc0]].concat();
    let (float, extension, empty_text) =
        (vec![0xca, 0x3f, 0xc0, 0, 0], vec![0xd5, 1, 2, 3], vec![0xa0]);
    for raw in [deep, float, extension, empty_text] {
        assert_eq!(layout_with(".future", Value::Raw(raw)).map(|it| it.align()), Ok(16));
    }
}

#[test]
fn contradictory_metadata_is_refused() {
    for result in [
        layout_of(Value::Map(vec![(".name", "no symbol".into())])),
        layout_with(".future", Value::Raw(vec![0xdd, 0xff, 0xff, 0xff, 0xff])),
        layout_with(".kernarg_segment_size", "eight".into()),
        layout_with(".kernarg_segment_size", (1 << 32).into()),
        layout_with(".kernarg_segment_size", Value::Raw(vec![0xff])),
        layout_with(".kernarg_segment_align", 24.into()),
        layout_with(".args", Value::Array(vec![Value::Map(vec![(".size", 4.into())])])),
        layout_of(Sample::kernel(&[("by_value", 268, 8)])),
        layout_of(Sample::kernel(&[("hidden_grid_dims", 0, 8)])),
        layout_of(Sample::kernel(&[("by_value", 0, 16), ("hidden_grid_dims", 8, 2)])),
    ] {
        assert_eq!(result, Err(MalformedMetadata));
    }
    assert_eq!(layout_of(Value::Map(vec![(".symbol", "other.kd".into())])), Err(UnknownSymbol));
}

#[test]
fn each_kernel_has_its_own_arguments_whether_or_not_they_repeat() {
    let lists = [&[4][..], &[4], &[4, 8], &[8], &[], &[8], &[8]];
    let kernel = |sizes: &[u64]| {
        let places = sizes.iter().zip([0, 8]).map(|(&size, offset)| ("by_value", offset, size));
        Sample::kernel(&places.chain([("hidden_grid_dims", 80, 2)]).collect::<Vec<_>>())
    };
    let file = Sample { kernels: lists.map(kernel).into(), ..Sample::default() }.build();
    let mut seen = Vec::new();
    let mut note = |kernel: aqlite_core::code_object::KernelMetadata<'_>| {
        seen.push((kernel.arguments().count(), KernargLayout::new(&kernel)?.explicit_size()));
        Ok(())
    };
    CodeObject::parse(&file).unwrap().for_each_kernel(&mut note).unwrap();
    assert_eq!(seen, [(2, 4), (2, 4), (3, 16), (2, 8), (1, 0), (2, 8), (2, 8)]);
}
