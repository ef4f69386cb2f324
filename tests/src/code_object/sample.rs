//! Writes a small code object, field by field, so that a test can get any one field wrong.

use super::Value;

/// An entry of the sample's symbol table.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are ELF's")]
pub struct SampleSymbol {
    pub name: String,
    pub info: u8,
    pub section: u16,
    pub value: u64,
    pub size: u64,
}

/// An entry of the sample's relocation table. Symbols count from 1.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are ELF's")]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: u32,
    pub addend: i64,
}

/// A v5 object for gfx90a. It has the kernel `scale.kd`, the constant `table`, and the variables
/// `counter` (7), `zeroed`, and `pointers`, which holds the addresses of `counter` and `table + 2`.
#[derive(Clone, Debug)]
pub struct Sample {
    /// `EI_ABIVERSION`.
    pub abi_version: u8,
    /// `e_flags`.
    pub flags: u32,
    /// The symbols after the null one.
    pub symbols: Vec<SampleSymbol>,
    /// The dynamic relocations.
    pub relocations: Vec<Relocation>,
    /// The elements of `amdhsa.kernels`.
    pub kernels: Vec<Value>,
    /// The elements of `amdhsa.printf`.
    pub formats: Vec<&'static str>,
}

impl Default for Sample {
    fn default() -> Self {
        let symbol = |name: &str, section, value, size| SampleSymbol {
            name: name.to_owned(),
            info: 0x11,
            section,
            value,
            size,
        };
        Self {
            abi_version: 3,
            flags: 0x53f,
            symbols: vec![
                symbol("scale.kd", 1, Self::DESCRIPTOR, 64),
                symbol("table", 1, Self::TABLE, 4),
                symbol("counter", 2, Self::COUNTER, 4),
                symbol("pointers", 2, Self::POINTERS, 32),
                symbol("zeroed", 2, Self::POINTERS + 32, 4096),
            ],
            relocations: vec![
                Relocation { offset: Self::POINTERS, kind: 3, symbol: 3, addend: 0 },
                Relocation {
                    offset: Self::POINTERS + 8,
                    kind: 13,
                    symbol: 0,
                    addend: Self::TABLE as i64 + 2,
                },
            ],
            kernels: vec![Self::kernel(&[
                ("global_buffer", 0, 8),
                ("by_value", 8, 4),
                ("hidden_block_count_x", 16, 4),
                ("hidden_group_size_x", 28, 2),
                ("hidden_remainder_x", 34, 2),
                ("hidden_grid_dims", 80, 2),
                ("hidden_printf_buffer", 88, 8),
                ("hidden_hostcall_buffer", 96, 8),
            ])],
            formats: vec!["1:1:4:value\\72 %d\\n"],
        }
    }
}

impl Sample {
    /// Where the descriptor is, in the file and in the image.
    pub const DESCRIPTOR: u64 = 0x100;
    /// Where `table` is, in the file and in the image.
    pub const TABLE: u64 = 0x140;
    /// Where `counter` is in the image.
    pub const COUNTER: u64 = 0x1210;
    /// Where `pointers` is in the image.
    pub const POINTERS: u64 = 0x1218;
    /// The size of the image.
    pub const IMAGE_SIZE: u64 = Self::POINTERS + 32 + 4096;
    /// The kernel's argument bytes.
    pub const KERNARG_SIZE: u32 = 272;
    const CODE: u64 = 0x200;
    const DATA_IN_FILE: u64 = 0x210;

    /// The metadata of `scale.kd` with arguments of these kinds, offsets and sizes.
    pub fn kernel(arguments: &[(&str, u64, u64)]) -> Value {
        let arguments = arguments.iter().map(|&(kind, offset, size)| {
            Value::Map(vec![
                (".offset", offset.into()),
                (".size", size.into()),
                (".value_kind", kind.into()),
            ])
        });
        Value::Map(vec![
            (".args", Value::Array(arguments.collect())),
            (".kernarg_segment_align", 32.into()),
            (".kernarg_segment_size", u64::from(Self::KERNARG_SIZE).into()),
            (".max_flat_workgroup_size", 256.into()),
            (".name", "scale".into()),
            (".symbol", "scale.kd".into()),
        ])
    }

    /// Makes `pointers[2]` the address of an undefined variable, plus 4.
    #[must_use]
    pub fn with_external(mut self, name: &str) -> Self {
        self.symbols.push(SampleSymbol {
            name: name.to_owned(),
            info: 0x10,
            section: 0,
            value: 0,
            size: 0,
        });
        self.relocations.push(Relocation {
            offset: Self::POINTERS + 16,
            kind: 3,
            symbol: self.symbols.len() as u32,
            addend: 4,
        });
        self
    }

    /// The file: header, three program headers, contents, and six section headers at the very end.
    pub fn build(&self) -> Vec<u8> {
        let mut file = vec![0; Self::DESCRIPTOR as usize];
        let entry_offset = Self::CODE - Self::DESCRIPTOR;
        file.extend(fields(&[
            (512, 4),
            (48, 4),
            (Self::KERNARG_SIZE.into(), 8),
            (entry_offset, 8),
        ]));
        file.resize(Self::TABLE as usize, 0);
        file.extend([1, 2, 3, 4]);
        file.resize(Self::CODE as usize, 0);
        file.extend(fields(&[(0xbf81_0000, 8), (0, 8), (7, 8)]));
        file.extend([0; 32]);

        let (symbols, names) = self.symbol_table();
        let [note, symbols, names, relocations] =
            [self.note(), symbols, names, self.relocation_table()].map(|bytes| {
                let start = file.len() as u64;
                file.extend(&bytes);
                file.resize(file.len().next_multiple_of(8), 0);
                (start, bytes.len() as u64)
            });
        let code = (Self::DESCRIPTOR, Self::DATA_IN_FILE - Self::DESCRIPTOR);
        let data = (Self::DATA_IN_FILE, 40);
        let head = [
            self.header(file.len() as u64),
            segment(1, (0, Self::DATA_IN_FILE), 0, Self::DATA_IN_FILE),
            segment(1, data, Self::COUNTER, Self::IMAGE_SIZE - Self::COUNTER),
            segment(4, note, 0, 0),
        ]
        .concat();
        file[..head.len()].copy_from_slice(&head);
        file.extend([0; 64]);
        file.extend(section(1, 6, Self::DESCRIPTOR, code, 0));
        file.extend(section(1, 3, Self::COUNTER, data, 0));
        file.extend(section(11, 2, 0, symbols, 4));
        file.extend(section(3, 2, 0, names, 0));
        file.extend(section(4, 2, 0, relocations, 3));
        file
    }

    fn header(&self, sections: u64) -> Vec<u8> {
        let ident = [0x7f, b'E', b'L', b'F', 2, 1, 1, 64, self.abi_version, 0, 0, 0, 0, 0, 0, 0];
        let kind = fields(&[
            (3, 2),
            (224, 2),
            (1, 4),
            (0, 8),
            (64, 8),
            (sections, 8),
            (self.flags.into(), 4),
        ]);
        let counts = fields(&[64, 56, 3, 64, 6, 0].map(|count| (count, 2)));
        [&ident[..], &kind, &counts].concat()
    }

    fn note(&self) -> Vec<u8> {
        let formats = self.formats.iter().map(|&format| format.into()).collect();
        let metadata = Value::Map(vec![
            ("amdhsa.kernels", Value::Array(self.kernels.clone())),
            ("amdhsa.printf", Value::Array(formats)),
        ])
        .encode();
        let header = fields(&[(7, 4), (metadata.len() as u64, 4), (32, 4)]);
        [&header[..], b"AMDGPU\0\0", &metadata].concat()
    }

    fn symbol_table(&self) -> (Vec<u8>, Vec<u8>) {
        let (mut entries, mut names) = (vec![0; 24], vec![0]);
        for it in &self.symbols {
            entries.extend(fields(&[
                (names.len() as u64, 4),
                (it.info.into(), 2),
                (it.section.into(), 2),
                (it.value, 8),
                (it.size, 8),
            ]));
            names.extend(it.name.bytes().chain([0]));
        }
        (entries, names)
    }

    fn relocation_table(&self) -> Vec<u8> {
        let encode = |it: &Relocation| {
            fields(&[
                (it.offset, 8),
                (it.kind.into(), 4),
                (it.symbol.into(), 4),
                (it.addend as u64, 8),
            ])
        };
        self.relocations.iter().flat_map(encode).collect()
    }
}

/// Little-endian numbers of the given sizes.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    (fields.iter()).flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

#[rustfmt::skip]
fn segment(kind: u64, (offset, size): (u64, u64), address: u64, memory_size: u64) -> Vec<u8> {
    fields(&[(kind, 4), (7, 4), (offset, 8), (address, 8), (address, 8), (size, 8),
        (memory_size, 8), (4096, 8)])
}

#[rustfmt::skip]
fn section(kind: u64, flags: u64, address: u64, (offset, size): (u64, u64), link: u64) -> Vec<u8> {
    let entry_size = if link == 0 { 0 } else { 24 };
    fields(&[(0, 4), (kind, 4), (flags, 8), (address, 8), (offset, 8), (size, 8), (link, 8),
        (8, 8), (entry_size, 8)])
}
