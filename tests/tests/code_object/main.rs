//! Code objects, executables and their services, on objects built field by field.

mod executables;
mod hostcall;
mod loading;
mod metadata;
mod mutation;
mod printf;
mod targets;

/// An offload bundle with an empty entry for the host, as `hipcc --genco` writes, and these.
fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let host = ("host-x86_64-unknown-linux-gnu-".to_owned(), &[][..]);
    let gpus = entries.iter().map(|&(id, code)| (format!("hipv4-amdgcn-amd-amdhsa--{id}"), code));
    let (mut file, mut contents) = (b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), Vec::new());
    file.extend((entries.len() as u64 + 1).to_le_bytes());
    for (id, code) in [host].into_iter().chain(gpus) {
        for number in [4096 + contents.len(), code.len(), id.len()] {
            file.extend((number as u64).to_le_bytes());
        }
        file.extend(id.bytes());
        contents.extend_from_slice(code);
    }
    file.resize(4096, 0);
    [file, contents].concat()
}
