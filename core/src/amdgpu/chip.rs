//! The chips that are known, and what differs between them.

use core::fmt;

/// A group of chips that run the same built-in code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Family {
    /// Vega: gfx900 to gfx906, gfx909 and gfx90c.
    Gfx9,
    /// MI100.
    Gfx908,
    /// MI200.
    Gfx90a,
    /// MI300 and MI350: gfx940 to gfx942, and gfx950.
    Gfx94,
    /// RDNA 1.
    Gfx101,
    /// RDNA 2.
    Gfx103,
    /// RDNA 3 and 3.5.
    Gfx11,
    /// RDNA 4.
    Gfx12,
}

/// A supported chip. It displays as its processor name, such as `gfx90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chip {
    version: u32,
    family: Family,
}

impl Chip {
    /// The chip with this `gfx_target_version`. A version that is not listed is refused: even
    /// siblings differ in the size of the state that the driver saves.
    pub const fn from_version(version: u32) -> Option<Self> {
        let family = match version {
            90000 | 90002 | 90004 | 90006 | 90009 | 90012 => Family::Gfx9,
            90008 => Family::Gfx908,
            90010 => Family::Gfx90a,
            90400..=90402 | 90500 => Family::Gfx94,
            100100..=100103 => Family::Gfx101,
            100300..=100306 => Family::Gfx103,
            110000..=110003 | 110500..=110503 => Family::Gfx11,
            120000 | 120001 => Family::Gfx12,
            _ => return None,
        };
        Some(Self { version, family })
    }

    /// Major × 10,000 + minor × 100 + stepping.
    pub const fn version(self) -> u32 {
        self.version
    }

    /// The chip's family.
    pub const fn family(self) -> Family {
        self.family
    }

    /// 9, 10, 11 or 12.
    pub const fn generation(self) -> u32 {
        self.version / 10000
    }

    /// Whether code is built for one setting of XNACK, the replay of faulting accesses.
    pub const fn has_xnack(self) -> bool {
        self.version < 100300
    }

    /// Whether code is built for one setting of SRAM error correction.
    pub fn has_sram_ecc(self) -> bool {
        self.version == 90006 || (Family::Gfx908..=Family::Gfx94).contains(&self.family)
    }

    /// Whether the firmware is known to take barrier-value packets.
    pub const fn has_barrier_value(self) -> bool {
        matches!(self.family, Family::Gfx90a | Family::Gfx94)
    }

    /// Whether a CU mask must set and clear compute units in even-aligned pairs.
    pub const fn pairs_compute_units(self) -> bool {
        self.generation() >= 10
    }

    /// Whether an AQL queue needs an end-of-pipe buffer.
    pub const fn needs_end_of_pipe(self) -> bool {
        !matches!(self.family, Family::Gfx94)
    }

    /// Whether user queues can use the SDMA engines. Those of gfx1013 are not dependable.
    pub const fn has_usable_sdma(self) -> bool {
        self.version != 100103
    }

    /// Whether an SDMA engine can be trusted to wait for a word in memory. Before gfx90a an
    /// erratum can end the wait early.
    pub const fn has_reliable_sdma_poll(self) -> bool {
        !matches!(self.family, Family::Gfx9 | Family::Gfx908)
    }

    /// Whether SDMA engine 0 may copy only into the GPU's own memory, for the sake of its error
    /// reporting.
    pub const fn restricts_first_sdma_engine(self) -> bool {
        matches!(self.family, Family::Gfx90a)
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (minor, stepping) = (self.version / 100 % 100, self.version % 100);
        write!(f, "gfx{}{minor:x}{stepping:x}", self.generation())
    }
}
