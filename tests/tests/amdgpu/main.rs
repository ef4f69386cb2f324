//! The chip arithmetic and packet encodings of `aqlite_core::amdgpu`, against worked values.

mod packets;
mod sizes;
mod text;

use aqlite_core::amdgpu::Node;

/// The properties of a chip with these totals over all of its dies.
fn properties(version: u32, units: u32, engines: u32, dies: u32) -> String {
    let (simds, arrays, lanes) = if version < 100000 { (4, 1, 64) } else { (2, 2, 32) };
    format!(
        "cpu_cores_count 0\nsimd_count {}\nmax_waves_per_simd 8\nlds_size_in_kb 64\n\
         wave_front_size {lanes}\narray_count {}\nsimd_arrays_per_engine {arrays}\n\
         simd_per_cu {simds}\nmax_slots_scratch_cu 32\ngfx_target_version {version}\n\
         capability 8192\nnum_xcc {dies}\n",
        units * simds,
        engines * arrays,
    )
}

fn node(version: u32, units: u32, engines: u32, dies: u32) -> Node {
    Node::parse(properties(version, units, engines, dies).as_bytes()).unwrap()
}
