use crate::alone;
use aqlite_os_linux::Config;
use aqlite_tests::observe::resident_kib;

/// The process needs no privilege: what passes its limit on locked memory stays unlocked.
#[test]
fn under_mlockall_a_table_is_resident_only_where_it_is_touched() {
    alone(|| {
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        let (before, memory) = (resident_kib(), Config::new().memory);
        let table = memory.map_sparse(256 << 20).unwrap();
        unsafe { table.add(100 << 20).write(1) };
        assert!(resident_kib() < before + 1024);
        let ring = memory.map(2 << 20).unwrap();
        assert!(resident_kib() >= before + 1800);
        unsafe { (memory.unmap(table, 256 << 20), memory.unmap(ring, 2 << 20)) };
        assert!(resident_kib() < before + 1024);
    });
}
