//! The opcodes that move values between lanes or registers.

use crate::isa::named::{EXEC, M0};
use crate::isa::{Access, Type, bit, field};
use crate::op::{Context, Flow, Handler, Op, Opcode};
use crate::simd::Handlers;
use crate::wave::{LANES, Vector, Wave, join, lanes};

pub(super) fn opcode(number: u16) -> Option<Opcode> {
    let (name, sources, handler): (_, usize, Handler) = match number {
        0x182 => ("readfirstlane_b32", 1, |wave, op, _| {
            read_lane(wave, op, wave.exec().trailing_zeros())
        }),
        0x1c2 => ("movreld_b32", 1, |wave, op, _| relative(wave, op, [0, wave.scalar(M0)], false)),
        0x1c3 => ("movrels_b32", 1, |wave, op, _| relative(wave, op, [wave.scalar(M0), 0], false)),
        0x1c4 => ("movrelsd_b32", 1, |wave, op, _| relative(wave, op, [wave.scalar(M0); 2], false)),
        0x1c8 => {
            ("movrelsd_2_b32", 1, |wave, op, _| relative(wave, op, two_distances(wave), false))
        }
        0x1e5 => ("swap_b32", 1, |wave, op, _| relative(wave, op, [0; 2], true)),
        // It swaps the halves of a wave64, and does nothing in a wave32.
        0x1e7 => ("permlane64_b32", 1, |_, _, _| Flow::Next),
        0x1e8 => ("swaprel_b32", 1, |wave, op, _| relative(wave, op, two_distances(wave), true)),
        0x25b => ("permlane16_b32", 3, |wave, op, _| permute_rows(wave, op, 0)),
        0x25c => ("permlanex16_b32", 3, |wave, op, _| permute_rows(wave, op, 16)),
        0x360 => ("readlane_b32", 2, |wave, op, _| read_lane(wave, op, scalar(wave, op, 1))),
        0x361 => ("writelane_b32", 2, |wave, op, _| {
            let (value, lane) = (scalar(wave, op, 0), scalar(wave, op, 1));
            wave.vector_mut(op.result).0[lane as usize % LANES] = value;
            Flow::Next
        }),
        _ => return None,
    };
    Some(Opcode {
        name,
        sources: core::array::from_fn(|it| if it < sources { Type::Int32 } else { Type::None }),
        result: Type::Int32,
        writes_mask: false,
        handlers: Handlers::plain(handler),
    })
}

fn scalar(wave: &Wave, op: &Op, source: usize) -> u32 {
    op.scalar(wave, source, Type::Int32) as u32
}

fn vector(wave: &mut Wave, op: &Op, source: usize) -> Vector {
    let register = op.stage(wave, source, Type::Int32);
    *wave.vector(register)
}

fn read_lane(wave: &mut Wave, op: &Op, lane: u32) -> Flow {
    let register = op.stage(wave, 0, Type::Int32);
    wave.set_scalar(op.result as u8, wave.vector(register).0[lane as usize % LANES]);
    Flow::Next
}

fn two_distances(wave: &Wave) -> [u32; 2] {
    [0, 16].map(|first| field(wave.scalar(M0), first, 10))
}

/// Moves or swaps between registers that lie these distances after the source and the result.
/// Past the last register, v0 is read and nothing is written.
fn relative(wave: &mut Wave, op: &Op, distances: [u32; 2], swaps: bool) -> Flow {
    let moved = |register: u16, distance: u32| match distance {
        0 => Some(register),
        _ => u8::try_from(u32::from(register).saturating_add(distance)).ok().map(u16::from),
    };
    let source = moved(op.stage(wave, 0, Type::Int32), distances[0]).unwrap_or(0);
    let Some(result) = moved(op.result, distances[1]) else { return Flow::Next };
    for lane in lanes(wave.exec()) {
        let value = wave.vector(source).0[lane];
        let old = core::mem::replace(&mut wave.vector_mut(result).0[lane], value);
        if swaps {
            wave.vector_mut(source).0[lane] = old;
        }
    }
    Flow::Next
}

/// How a lane treats a source lane that is inactive or does not exist.
#[derive(Clone, Copy)]
struct Missing {
    fetches_inactive: bool,
    /// Otherwise the lane is not written.
    reads_zero: bool,
}

impl Missing {
    const ZERO: Self = Self { fetches_inactive: false, reads_zero: true };
}

/// Gives each active lane the first source's value in another lane. Returns the lanes written.
fn shuffle(wave: &mut Wave, op: &Op, missing: Missing, from: impl Fn(u32) -> Option<u32>) -> u32 {
    let (values, exec, mut written) = (vector(wave, op, 0), wave.exec(), 0);
    for lane in lanes(exec) {
        let value = match from(lane as u32).map(|from| from % LANES as u32) {
            Some(from) if missing.fetches_inactive || bit(exec, from) => values.0[from as usize],
            _ if missing.reads_zero => 0,
            _ => continue,
        };
        wave.vector_mut(op.result).0[lane] = value;
        written |= 1 << lane;
    }
    written
}

/// `immediate` has the `op_sel` bits.
fn permute_rows(wave: &mut Wave, op: &Op, other_row: u32) -> Flow {
    let choices = join(scalar(wave, op, 1), scalar(wave, op, 2));
    let missing =
        Missing { fetches_inactive: bit(op.immediate, 0), reads_zero: bit(op.immediate, 1) };
    shuffle(wave, op, missing, |lane| {
        Some((lane & 16 ^ other_row) | (choices >> (4 * (lane & 15))) as u32 & 15)
    });
    Flow::Next
}

/// The lane that DPP16 reads: `None` for a reserved `control`, and `Some(None)` outside the row.
pub(crate) fn dpp_source_lane(control: u32, lane: u32) -> Option<Option<u32>> {
    let (place, amount) = (lane & 15, control & 15);
    let from = match control {
        0x000..=0x0ff => place & !3 | field(control, 2 * (place & 3), 2),
        0x101..=0x10f => place + amount,
        0x111..=0x11f => place.wrapping_sub(amount),
        0x121..=0x12f => place.wrapping_sub(amount) & 15,
        0x140 => place ^ 15,
        0x141 => place ^ 7,
        0x150..=0x15f => amount,
        0x160..=0x16f => place ^ amount,
        _ => return None,
    };
    Some((from < 16).then_some(lane & 16 | from))
}

/// DPP16, whose word is `immediate`. It leaves in `EXEC` only the lanes that are to be written.
pub(crate) fn move_rows(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    let word = op.immediate;
    let missing = Missing { fetches_inactive: bit(word, 18), reads_zero: bit(word, 19) };
    let written = shuffle(wave, op, missing, |lane| dpp_source_lane(field(word, 8, 9), lane)?);
    let is_enabled = |lane: &u32| bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4);
    let enabled: u32 = (0..LANES as u32).filter(is_enabled).map(|lane| 1 << lane).sum();
    wave.set_scalar(EXEC, written & enabled);
    Flow::Next
}

/// DPP8. `immediate` has the choices, and above them whether to fetch inactive lanes.
pub(crate) fn move_eights(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    let missing = Missing { fetches_inactive: bit(op.immediate, 24), ..Missing::ZERO };
    shuffle(wave, op, missing, |lane| Some(lane & !7 | field(op.immediate, 3 * (lane & 7), 3)));
    Flow::Next
}

/// `ds_swizzle`, whose pattern is `immediate`.
pub(crate) fn swizzle(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    let pattern = op.immediate;
    let [low, middle, high] = [0, 5, 10].map(|first| field(pattern, first, 5));
    shuffle(wave, op, Missing::ZERO, |lane| {
        Some(match pattern {
            // The order of a Fourier transform, a rotation, a choice in each quad, and bit masks.
            0xe000.. => lane.reverse_bits() >> 27 >> low.count_ones() | lane & low,
            0xc000.. if bit(pattern, 10) => lane & low | lane.wrapping_sub(middle) & !low,
            0xc000.. => lane & low | (lane + middle) & !low,
            0x8000.. => lane & !3 | field(pattern, 2 * (lane & 3), 2),
            _ => (lane & low | middle) ^ high,
        })
    });
    Flow::Next
}

/// `ds_permute` and `ds_bpermute`. The sources are the data and the lanes' byte addresses.
pub(crate) fn permute(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    let addresses = vector(wave, op, 1);
    let other = |lane: usize| addresses.0[lane % LANES].wrapping_add(op.immediate) / 4;
    if op.access == Access::BackwardPermute {
        shuffle(wave, op, Missing::ZERO, |lane| Some(other(lane as usize)));
        return Flow::Next;
    }
    let (values, mut sent) = (vector(wave, op, 0), Vector::splat(0));
    lanes(wave.exec()).for_each(|lane| sent.0[other(lane) as usize % LANES] = values.0[lane]);
    lanes(wave.exec()).for_each(|lane| wave.vector_mut(op.result).0[lane] = sent.0[lane]);
    Flow::Next
}
