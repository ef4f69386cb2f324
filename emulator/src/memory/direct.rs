//! Loads and stores whose lanes all lie in one region, which one vector comparison shows. Whatever
//! else they meet goes to [`transfer`], before anything has been written.

use super::general::{base, extended, lane_address, resolve, transfer};
use super::{Region, read, write};
use crate::fault::Space;
use crate::isa::{Access, GROUP_APERTURE, Segment, Type};
use crate::op::{Context, Op};
use crate::simd::{Handlers, Simd, for_each_level};
use crate::wave::{LANES, Vector, Wave, lanes};

pub(crate) fn handlers(segment: Segment, access: Access, bytes: u8) -> Handlers {
    macro_rules! or_general {
        ($direct:ident $(::<$bytes:literal>)?) => {
            for_each_level!(|simd, wave, op, context| {
                match $direct$(::<$bytes>)?(simd, wave, op, context) {
                    Some(()) => Flow::Next,
                    None => transfer(wave, op, context),
                }
            })
        };
    }
    match (segment, access, bytes) {
        (Segment::Scratch, Access::Load { .. } | Access::Store, 4..) => or_general!(spill),
        (Segment::Scratch | Segment::Buffer, ..) => Handlers::plain(transfer),
        (_, Access::Load { .. }, 1) => or_general!(load::<1>),
        (_, Access::Load { .. }, 2) => or_general!(load::<2>),
        (_, Access::Load { .. }, 4) => or_general!(load::<4>),
        (_, Access::Load { .. }, 8) => or_general!(load::<8>),
        (_, Access::Load { .. }, 16) => or_general!(load::<16>),
        (_, Access::Store, 1) => or_general!(store::<1>),
        (_, Access::Store, 2) => or_general!(store::<2>),
        (_, Access::Store, 4) => or_general!(store::<4>),
        (_, Access::Store, 8) => or_general!(store::<8>),
        (_, Access::Store, 16) => or_general!(store::<16>),
        _ => Handlers::plain(transfer),
    }
}

/// A host address, and each lane's offset from it. `bytes` bytes at every offset are inside one
/// region that allows the access. An inactive lane's offset is 0.
#[inline(always)]
fn offsets(
    simd: impl Simd,
    wave: &mut Wave,
    op: &Op,
    context: &mut Context,
    bytes: u8,
    writes: bool,
) -> Option<(*mut u8, Vector)> {
    let (register, exec) = (op.stage(wave, 0, Type::Int32), wave.exec());
    let low = wave.vector(register);
    let (host, offsets, inside) = if op.segment == Segment::Group {
        let last = (context.group.len() as u32).checked_sub(bytes.into())?;
        let offsets = Vector::from_fn(|lane| low.0[lane].wrapping_add(op.immediate));
        (context.group.as_mut_ptr(), offsets, simd.lanes_where(|lane| offsets.0[lane] <= last))
    } else {
        let first = lane_address(wave, op, register, lanes(exec).next()?);
        let region = match resolve(op.segment, first).0 {
            Space::Global => *context.regions.find(first, op.pc)?,
            Space::Group => Region::new(GROUP_APERTURE, context.group),
            Space::Private => return None,
        };
        if writes && (region.watched || !region.writable) {
            return None;
        }
        // Of a large region, take only as much around the first lane as 32-bit offsets reach.
        let skipped = first.wrapping_sub(region.start).saturating_sub(1 << 30);
        let last = region.bytes.checked_sub(skipped + u64::from(bytes))?.min(1 << 31) as u32;
        let delta = base(wave, op).wrapping_sub(region.start).wrapping_sub(skipped);
        let (high, high_bits) =
            (wave.vector(register + 1), u32::from(op.wide_address).wrapping_neg());
        let offsets = Vector::from_fn(|lane| low.0[lane].wrapping_add(delta as u32));
        let inside = simd.lanes_where(|lane| {
            let carry = u32::from(offsets.0[lane] < delta as u32);
            let high = (high.0[lane] & high_bits).wrapping_add((delta >> 32) as u32);
            (high.wrapping_add(carry) == 0) & (offsets.0[lane] <= last)
        });
        (region.host.wrapping_add(skipped as usize), offsets, inside)
    };
    let mut active = Vector::splat(0);
    simd.merge(&mut active, &offsets, exec);
    (exec & !inside == 0).then_some((host, active))
}

/// Lanes are compared in runs of this many, which the host moves at once.
const RUN: usize = 8;

/// Whether, in each run of lanes, the offsets rise by `step`.
#[inline(always)]
fn runs_by(offsets: &Vector, step: u32) -> bool {
    let mut differences = [0; RUN];
    for run in offsets.0.as_chunks::<RUN>().0 {
        for lane in 0..RUN {
            differences[lane] |= run[lane] ^ run[0].wrapping_add(step * lane as u32);
        }
    }
    differences.into_iter().fold(0, |all, difference| all | difference) == 0
}

#[inline(always)]
fn load<const BYTES: u8>(
    simd: impl Simd,
    wave: &mut Wave,
    op: &Op,
    context: &mut Context,
) -> Option<()> {
    let (host, offsets) = offsets(simd, wave, op, context, BYTES, false)?;
    let at = |lane: usize| host.wrapping_add(offsets.0[lane] as usize);
    let (mut loaded, registers) = ([Vector::splat(0); 4], usize::from(BYTES.div_ceil(4)));
    if BYTES == 4 && runs_by(&offsets, 4) {
        for (index, run) in loaded[0].0.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            // SAFETY: these are the run's lanes' words, each of which `offsets` has checked.
            *run = unsafe { at(RUN * index).cast::<[u32; RUN]>().read_unaligned() };
        }
    } else if BYTES == 4 && runs_by(&offsets, 0) {
        for (index, run) in loaded[0].0.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            // SAFETY: `offsets` has checked this lane's bytes.
            *run = [unsafe { read(at(RUN * index), 4) }[0]; RUN];
        }
    } else {
        let signed = op.access == Access::Load { signed: true };
        for lane in 0..LANES {
            // SAFETY: `offsets` has checked this lane's bytes.
            let words = extended(unsafe { read(at(lane), BYTES) }, BYTES, signed);
            (0..registers).for_each(|register| loaded[register].0[lane] = words[register]);
        }
    }
    let exec = wave.exec();
    for (register, loaded) in (op.result..).zip(&loaded[..registers]) {
        simd.merge(wave.vector_mut(register), loaded, exec);
    }
    Some(())
}

#[inline(always)]
fn store<const BYTES: u8>(
    simd: impl Simd,
    wave: &mut Wave,
    op: &Op,
    context: &mut Context,
) -> Option<()> {
    let (host, offsets) = offsets(simd, wave, op, context, BYTES, true)?;
    let at = |lane: usize| host.wrapping_add(offsets.0[lane] as usize);
    let first = op.vector(2)?;
    let data = [0, 1, 2, 3].map(|register| wave.vector(first + register));
    if BYTES == 4 && wave.exec() == u32::MAX && runs_by(&offsets, 4) {
        for (index, run) in data[0].0.as_chunks::<RUN>().0.iter().enumerate() {
            // SAFETY: these are the run's lanes' words, each of which `offsets` has checked.
            unsafe { at(RUN * index).cast::<[u32; RUN]>().write_unaligned(*run) };
        }
        return Some(());
    }
    for lane in lanes(wave.exec()) {
        // SAFETY: `offsets` has checked this lane's bytes.
        unsafe { write(at(lane), BYTES, data.map(|register| register.0[lane])) };
    }
    Some(())
}

/// Private memory at one aligned address for all lanes, where whole registers move at once.
#[inline(always)]
fn spill(simd: impl Simd, wave: &mut Wave, op: &Op, context: &mut Context) -> Option<()> {
    let (exec, mut address) = (wave.exec(), base(wave, op) as u32);
    if let Some(register) = op.vector(0) {
        let addresses = wave.vector(register);
        let first = addresses.0[lanes(exec).next()?];
        address = address.wrapping_add(first);
        if simd.lanes_where(|lane| addresses.0[lane] != first) & exec != 0 {
            return None;
        }
    }
    let first = address.is_multiple_of(4).then_some(address as usize / 4)?;
    let rows = context.private.get_mut(first..first + usize::from(op.bytes / 4))?;
    for (index, row) in (0..).zip(rows) {
        match op.vector(2) {
            Some(data) => simd.merge(row, wave.vector(data + index), exec),
            None => simd.merge(wave.vector_mut(op.result + index), row, exec),
        }
    }
    Some(())
}
