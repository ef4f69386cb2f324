//! The program that the `overhead` benchmark builds with and without the `probe` feature. It prints
//! the median nanoseconds of a round trip of as many workgroups as its argument says.

mod work;

use aqlite_benches::median;
use aqlite_os_linux::{Grid, Runtime};

fn main() {
    let workgroups: u32 = std::env::args().nth(1).unwrap().parse().unwrap();
    let runtime = Runtime::new().unwrap();
    let batch = work::round_trips(&runtime, Grid::new_1d(workgroups, 1));
    print!("{}", median(std::iter::repeat_with(batch).take(51)));
}
