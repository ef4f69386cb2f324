//! The engine beside rtrb, crossbeam, rayon and the bare hardware: `cargo bench --bench peers`.
//! Every row checks that its work was done.

mod dispatch;
mod kernels;
mod rings;
mod scaling;

use aqlite_benches::Report;

type Row = fn(&mut Report, &str);

fn main() {
    let mut report = Report::from_arguments();
    let rows: [(&str, Row); 13] = [
        ("stream_vs_rtrb", rings::stream),
        ("mpsc_vs_arrayqueue", rings::producers::<2>),
        ("mpsc_8_vs_arrayqueue", rings::producers::<8>),
        ("roundtrip_vs_floor", dispatch::round_trip),
        ("small_kernels_vs_rayon", kernels::small),
        ("large_kernels_vs_rayon", kernels::large),
        ("safe_roundtrip", dispatch::safe_round_trip),
        ("backlog", dispatch::backlog),
        ("lone_dispatch", dispatch::lone),
        ("interceptors", dispatch::interceptors),
        ("signals", scaling::signals),
        ("handlers", scaling::handlers),
        ("queues", scaling::queues),
    ];
    for (name, row) in rows {
        if report.wants(name) {
            row(&mut report, name);
        }
    }
    report.finish();
}
