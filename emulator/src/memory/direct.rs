//! Loads and stores that check many lanes at once. Words that lie in runs move a run at a time;
//! other accesses within one region move a lane at a time. A handler that meets anything else
//! defers to the next more general, before anything has been written.

use super::general::{base, extended, lane_address, resolve, transfer};
use super::{Region, read, write};
use crate::fault::Space;
use crate::isa::{Access, GROUP_APERTURE, Segment, Type};
use crate::op::{Context, Op};
use crate::simd::{Handlers, RUN, Simd, for_each_level};
use crate::wave::{LANES, Vector, Wave, lanes};

macro_rules! or_else {
    ($direct:expr, $otherwise:expr) => {
        for_each_level!(|simd, wave, op, context| match $direct(simd, wave, op, context) {
            Some(()) => Flow::Next,
            None => simd.defer($otherwise, wave, op, context),
        })
    };
}

const GENERAL: Handlers = Handlers::plain(transfer);
const SPILL: Handlers = or_else!(spill, GENERAL);
const LOAD_WORDS: Handlers = or_else!(load::<4>, SPILL);
const STORE_WORDS: Handlers = or_else!(store::<4>, SPILL);

pub(crate) fn handlers(segment: Segment, access: Access, bytes: u8) -> Handlers {
    match (segment, access, bytes) {
        (Segment::Scratch, Access::Load { .. } | Access::Store, 4..) => SPILL,
        (Segment::Scratch | Segment::Buffer, ..) => GENERAL,
        (Segment::Group, Access::Load { .. }, 4) => or_else!(load_runs::<true>, LOAD_WORDS),
        (Segment::Group, Access::Store, 4) => or_else!(store_runs::<true>, STORE_WORDS),
        (_, Access::Load { .. }, 4) => or_else!(load_runs::<false>, LOAD_WORDS),
        (_, Access::Store, 4) => or_else!(store_runs::<false>, STORE_WORDS),
        (_, Access::Load { .. }, 1) => or_else!(load::<1>, GENERAL),
        (_, Access::Load { .. }, 2) => or_else!(load::<2>, GENERAL),
        (_, Access::Load { .. }, 8) => or_else!(load::<8>, SPILL),
        (_, Access::Load { .. }, 16) => or_else!(load::<16>, SPILL),
        (_, Access::Store, 1) => or_else!(store::<1>, GENERAL),
        (_, Access::Store, 2) => or_else!(store::<2>, GENERAL),
        (_, Access::Store, 8) => or_else!(store::<8>, SPILL),
        (_, Access::Store, 16) => or_else!(store::<16>, SPILL),
        _ => GENERAL,
    }
}

const RUNS: usize = LANES / RUN;

/// Where the host has each run, if its lanes' addresses rise by `step`, and the words there are
/// all inside one region that allows the access.
#[inline(always)]
fn runs<const GROUP: bool>(
    simd: impl Simd,
    wave: &Wave,
    op: &Op,
    context: &mut Context,
    step: u32,
    writes: bool,
) -> Option<[*mut u8; RUNS]> {
    let register = op.vector(0)?;
    let (low, bytes) = (wave.vector(register), step * (RUN as u32 - 1) + 4);
    if !simd.rises_by(low, step) {
        return None;
    }
    let mut addresses = [0; RUNS];
    let region = if GROUP {
        (0..RUNS)
            .for_each(|run| addresses[run] = low.0[RUN * run].wrapping_add(op.immediate).into());
        &Region::new(0, context.group)
    } else {
        if op.wide_address && !simd.rises_by(wave.vector(register + 1), 0) {
            return None;
        }
        for (run, address) in addresses.iter_mut().enumerate() {
            low.0[RUN * run].checked_add(bytes)?;
            *address = lane_address(wave, op, register, RUN * run);
        }
        let is_global = resolve(op.segment, addresses[0]).0 == Space::Global;
        is_global.then(|| context.regions.recall(op.pc))?
    };
    if writes && (region.watched || !region.writable) {
        return None;
    }
    let mut hosts = [core::ptr::null_mut(); RUNS];
    for (host, address) in hosts.iter_mut().zip(addresses) {
        *host = region.locate(address, bytes.into())?;
    }
    Some(hosts)
}

#[inline(always)]
fn load_runs<const GROUP: bool>(
    simd: impl Simd,
    wave: &mut Wave,
    op: &Op,
    context: &mut Context,
) -> Option<()> {
    let addresses = &wave.vector(op.vector(0)?).0;
    let mut loaded = Vector::splat(0);
    let loaded_runs = loaded.0.as_chunks_mut::<RUN>().0.iter_mut();
    if addresses[0] == addresses[1] {
        for (run, host) in loaded_runs.zip(runs::<GROUP>(simd, wave, op, context, 0, false)?) {
            // SAFETY: `runs` has checked this word.
            *run = [unsafe { read(host, 4) }[0]; RUN];
        }
    } else {
        for (run, host) in loaded_runs.zip(runs::<GROUP>(simd, wave, op, context, 4, false)?) {
            // SAFETY: `runs` has checked these words.
            *run = unsafe { host.cast::<[u32; RUN]>().read_unaligned() };
        }
    }
    let exec = wave.exec();
    simd.merge(wave.vector_mut(op.result), &loaded, exec);
    Some(())
}

#[inline(always)]
fn store_runs<const GROUP: bool>(
    simd: impl Simd,
    wave: &mut Wave,
    op: &Op,
    context: &mut Context,
) -> Option<()> {
    let data =
        wave.vector(op.vector(2).filter(|_| wave.exec() == u32::MAX)?).0.as_chunks::<RUN>().0;
    for (run, host) in data.iter().zip(runs::<GROUP>(simd, wave, op, context, 4, true)?) {
        // SAFETY: `runs` has checked these words.
        unsafe { host.cast::<[u32; RUN]>().write_unaligned(*run) };
    }
    Some(())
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
    let signed = op.access == Access::Load { signed: true };
    for lane in 0..LANES {
        // SAFETY: `offsets` has checked this lane's bytes.
        let words = extended(unsafe { read(at(lane), BYTES) }, BYTES, signed);
        (0..registers).for_each(|register| loaded[register].0[lane] = words[register]);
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
    for lane in lanes(wave.exec()) {
        // SAFETY: `offsets` has checked this lane's bytes.
        unsafe { write(at(lane), BYTES, data.map(|register| register.0[lane])) };
    }
    Some(())
}

/// Private memory at one aligned address for all lanes, where whole registers move at once.
#[inline(always)]
fn spill(simd: impl Simd, wave: &mut Wave, op: &Op, context: &mut Context) -> Option<()> {
    let (exec, mut address) = (wave.exec(), base(wave, op));
    if let Some(register) = op.vector(0) {
        let first = lanes(exec).next()?;
        address = lane_address(wave, op, register, first);
        for register in register..=register + u16::from(op.wide_address) {
            let part = &wave.vector(register).0;
            if simd.lanes_where(|lane| part[lane] != part[first]) & exec != 0 {
                return None;
            }
        }
    }
    let (space, offset) = resolve(op.segment, address);
    let first =
        (space == Space::Private && offset.is_multiple_of(4)).then_some(offset as usize / 4)?;
    let rows = context.private(wave).get_mut(first..first + usize::from(op.bytes / 4))?;
    for (index, row) in (0..).zip(rows) {
        match op.vector(2) {
            Some(data) => simd.merge(row, wave.vector(data + index), exec),
            None => simd.merge(wave.vector_mut(op.result + index), row, exec),
        }
    }
    Some(())
}
