//! Any access, one lane at a time. This is where faults are found.
//!
//! An op's sources are the lanes' addresses, a scalar base and the data. `immediate` is the offset.

use super::{Region, atomic, read, write};
use crate::fault::{Cause, Space};
use crate::isa::{Access, GROUP_APERTURE, PRIVATE_APERTURE, Segment, Type, signed_field};
use crate::op::{Context, Flow, Op};
use crate::wave::{Vector, Wave, join, lanes};
use core::sync::atomic::{Ordering, fence};
use zerocopy::IntoBytes;

/// The address of a lane that is outside its buffer. It loads zeros and stores nothing.
pub(super) const NOWHERE: u64 = u64::MAX;

/// What is added to every lane's address.
#[inline(always)]
pub(super) fn base(wave: &Wave, op: &Op) -> u64 {
    op.scalar(wave, 1, Type::Uint64).wrapping_add_signed((op.immediate as i32).into())
}

#[inline(always)]
pub(super) fn lane_address(wave: &Wave, op: &Op, register: u16, lane: usize) -> u64 {
    let high = if op.wide_address { wave.vector(register + 1).0[lane] } else { 0 };
    base(wave, op).wrapping_add(join(wave.vector(register).0[lane], high))
}

/// The memory that an address is in, and the address within it.
#[inline(always)]
pub(super) fn resolve(segment: Segment, address: u64) -> (Space, u64) {
    let (aperture, low) = (address >> 32 << 32, u64::from(address as u32));
    match (segment, aperture) {
        (Segment::Group, _) | (Segment::Flat, GROUP_APERTURE) => (Space::Group, low),
        (Segment::Scratch, _) | (Segment::Flat, PRIVATE_APERTURE) => (Space::Private, low),
        _ => (Space::Global, address),
    }
}

pub(super) fn transfer(wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
    let addresses = op.stage(wave, 0, Type::Int32);
    for lane in lanes(wave.exec()) {
        let address = lane_address(wave, op, addresses, lane);
        let outcome = match resolve(op.segment, address) {
            _ if op.segment == Segment::Buffer && address == NOWHERE => {
                in_copy(wave, op, lane, &mut 0)
            }
            (Space::Private, offset) => {
                let memory = context.private(wave);
                private(wave, op, lane, offset, memory)
            }
            (Space::Group, offset) => {
                in_region(wave, op, lane, offset, &Region::new(0, context.group))
            }
            (Space::Global, _) => global(wave, op, lane, address, context),
        };
        if let Err(refusal) = outcome {
            let (space, address) = resolve(op.segment, address);
            let writes = !matches!(op.access, Access::Load { .. });
            let cause = match refusal {
                Refusal::Misaligned => Cause::Misaligned { address },
                Refusal::Outside => Cause::Outside { space, address, bytes: op.bytes, writes },
            };
            return context.fail_in_lane(lane, cause);
        }
    }
    Flow::Next
}

enum Refusal {
    Outside,
    Misaligned,
}

fn global(
    wave: &mut Wave,
    op: &Op,
    lane: usize,
    address: u64,
    context: &mut Context,
) -> Result<(), Refusal> {
    let region = *context.regions.find(address, op.pc).ok_or(Refusal::Outside)?;
    in_region(wave, op, lane, address, &region)?;
    if region.watched && !matches!(op.access, Access::Load { .. }) {
        context.machine().written(&region);
    }
    Ok(())
}

/// A work-item's bytes are not adjacent, so the access goes through a copy.
fn private(
    wave: &mut Wave,
    op: &Op,
    lane: usize,
    offset: u64,
    memory: &mut [Vector],
) -> Result<(), Refusal> {
    let (first, skipped) = ((offset / 4) as usize, offset % 4);
    let count = (skipped as usize + usize::from(op.bytes)).div_ceil(4);
    let rows = memory.get_mut(first..first + count).ok_or(Refusal::Outside)?;
    let mut copy = Vector::splat(0);
    copy.0.iter_mut().zip(&*rows).for_each(|(word, row)| *word = row.0[lane]);
    in_region(wave, op, lane, skipped, &Region::new(0, copy.as_mut_bytes()))?;
    rows.iter_mut().zip(copy.0).for_each(|(row, word)| row.0[lane] = word);
    Ok(())
}

fn in_copy(wave: &mut Wave, op: &Op, lane: usize, copy: &mut u128) -> Result<(), Refusal> {
    in_region(wave, op, lane, 0, &Region::new(0, copy.as_mut_bytes()))
}

fn in_region(
    wave: &mut Wave,
    op: &Op,
    lane: usize,
    address: u64,
    region: &Region,
) -> Result<(), Refusal> {
    let host = region.locate(address, op.bytes.into()).ok_or(Refusal::Outside)?;
    let operand =
        |register: u16| core::array::from_fn(|it| wave.vector(register + it as u16).0[lane]);
    let data = || operand(op.vector(2).unwrap_or(0));
    let words = match op.access {
        // SAFETY: the bytes are inside the region.
        Access::Load { signed } => extended(unsafe { read(host, op.bytes) }, op.bytes, signed),
        _ if !region.writable => return Err(Refusal::Outside),
        Access::Atomic(kind) => {
            let operands = [data(), operand(op.second.into())].map(|it| join(it[0], it[1]));
            // SAFETY: the bytes are inside the region, which is writable.
            let old = unsafe { atomic::update(host, op.bytes == 8, kind, operands) };
            let old = old.ok_or(Refusal::Misaligned)?;
            [old as u32, (old >> 32) as u32, 0, 0]
        }
        _ => {
            // SAFETY: the bytes are inside the region, which is writable.
            unsafe { write(host, op.bytes, data()) };
            return Ok(());
        }
    };
    for (register, word) in (op.result..).zip(words).take(op.bytes.div_ceil(4).into()) {
        wave.vector_mut(register).0[lane] = word;
    }
    Ok(())
}

#[inline(always)]
pub(super) fn extended(mut words: [u32; 4], bytes: u8, signed: bool) -> [u32; 4] {
    if bytes < 4 && signed {
        words[0] = signed_field(words[0], 8 * u32::from(bytes)) as u32;
    }
    words
}

/// `ds_append` and `ds_consume`. Every lane gets the counter's old value.
pub(crate) fn append(wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
    let offset = usize::from(op.scalar(wave, 1, Type::Int32) as u16) + op.immediate as usize;
    let Some(counter) = context.group.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) else {
        let (space, address) = (Space::Group, offset as u64);
        return context.fail(wave, Cause::Outside { space, address, bytes: 4, writes: true });
    };
    let (old, count) = (u32::from_le_bytes(*counter), wave.exec().count_ones());
    let step = if op.access == Access::Append { count } else { count.wrapping_neg() };
    *counter = old.wrapping_add(step).to_le_bytes();
    lanes(wave.exec()).for_each(|lane| wave.vector_mut(op.result).0[lane] = old);
    Flow::Next
}

/// `ds_gws_barrier`, whose operand is one less than the number of waves that meet. A wave that
/// has to wait runs the instruction again later.
pub(crate) fn grid_barrier(wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
    let Some(lane) = lanes(wave.exec()).next() else { return Flow::Next };
    // Release and acquire: what each wave did before it arrived happens before any wave passes.
    if wave.barrier_target == 0 {
        let waves = u64::from(wave.vector(op.vector(0).unwrap_or(0)).0[lane]) + 1;
        wave.barrier_target =
            (context.arrivals.fetch_add(1, Ordering::Release) / waves + 1) * waves;
    }
    if context.arrivals.load(Ordering::Acquire) < wave.barrier_target {
        wave.pc = op.pc;
        return Flow::Sleep;
    }
    wave.barrier_target = 0;
    Flow::Next
}

/// A kernel's acquire fence. It pairs with the host's releases and with other waves' waits.
pub(crate) fn invalidate(_: &mut Wave, _: &Op, _: &mut Context) -> Flow {
    fence(Ordering::Acquire);
    Flow::Next
}
