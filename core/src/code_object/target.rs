//! Processors, their features, and which code runs where.
//!
//! The facts are those of "Processors", "Target ID" and "ELF Header" in LLVM's AMDGPUUsage.

use core::fmt;

use crate::{Error, Result};

/// A processor with the settings of its `sramecc` and `xnack` features.
///
/// It describes a device or the needs of a code object, and prints as an HSA ISA name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    processor: &'static Processor,
    /// In the order of [`FEATURES`].
    settings: [Setting; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Any,
    Off,
    On,
}

#[derive(Debug, PartialEq, Eq)]
struct Processor {
    /// What follows `gfx`, without `-generic` and padded with spaces.
    number: [u8; 4],
    /// The `EF_AMDGPU_MACH` value.
    machine: u8,
    /// The machine value of the generic processor that covers this one, or 0.
    family: u8,
    /// One bit for each of [`FEATURES`] that the processor has.
    features: u8,
}

const TRIPLE: &str = "amdgcn-amd-amdhsa--";
const GENERIC_SUFFIX: &str = "-generic";
/// Each feature's name and the position of its two bits in `e_flags`.
const FEATURES: [(&str, u32); 2] = [("sramecc", 10), ("xnack", 8)];
const XNACK: u8 = 0b10;
const SRAMECC_AND_XNACK: u8 = 0b11;

const GFX9: u8 = 0x51;
const GFX9_4: u8 = 0x5f;
const GFX10_1: u8 = 0x52;
const GFX10_3: u8 = 0x53;
const GFX11: u8 = 0x54;
const GFX11_7: u8 = 0x62;
const GFX12: u8 = 0x59;
const GFX12_5: u8 = 0x5b;
const GFX13: u8 = 0x63;

const fn processor(number: &[u8; 4], machine: u8, family: u8, features: u8) -> Processor {
    Processor { number: *number, machine, family, features }
}

static PROCESSORS: &[Processor] = &[
    processor(b"9   ", GFX9, GFX9, XNACK),
    processor(b"900 ", 0x2c, GFX9, XNACK),
    processor(b"902 ", 0x2d, GFX9, XNACK),
    processor(b"904 ", 0x2e, GFX9, XNACK),
    processor(b"906 ", 0x2f, GFX9, SRAMECC_AND_XNACK),
    processor(b"908 ", 0x30, 0, SRAMECC_AND_XNACK),
    processor(b"909 ", 0x31, GFX9, XNACK),
    processor(b"90a ", 0x3f, 0, SRAMECC_AND_XNACK),
    processor(b"90c ", 0x32, GFX9, XNACK),
    processor(b"9-4 ", GFX9_4, GFX9_4, SRAMECC_AND_XNACK),
    processor(b"940 ", 0x40, GFX9_4, SRAMECC_AND_XNACK),
    processor(b"941 ", 0x4b, GFX9_4, SRAMECC_AND_XNACK),
    processor(b"942 ", 0x4c, GFX9_4, SRAMECC_AND_XNACK),
    processor(b"950 ", 0x4f, GFX9_4, SRAMECC_AND_XNACK),
    processor(b"10-1", GFX10_1, GFX10_1, XNACK),
    processor(b"1010", 0x33, GFX10_1, XNACK),
    processor(b"1011", 0x34, GFX10_1, XNACK),
    processor(b"1012", 0x35, GFX10_1, XNACK),
    processor(b"1013", 0x42, GFX10_1, XNACK),
    processor(b"10-3", GFX10_3, GFX10_3, 0),
    processor(b"1030", 0x36, GFX10_3, 0),
    processor(b"1031", 0x37, GFX10_3, 0),
    processor(b"1032", 0x38, GFX10_3, 0),
    processor(b"1033", 0x39, GFX10_3, 0),
    processor(b"1034", 0x3e, GFX10_3, 0),
    processor(b"1035", 0x3d, GFX10_3, 0),
    processor(b"1036", 0x45, GFX10_3, 0),
    processor(b"11  ", GFX11, GFX11, 0),
    processor(b"1100", 0x41, GFX11, 0),
    processor(b"1101", 0x46, GFX11, 0),
    processor(b"1102", 0x47, GFX11, 0),
    processor(b"1103", 0x44, GFX11, 0),
    processor(b"1150", 0x43, GFX11, 0),
    processor(b"1151", 0x4a, GFX11, 0),
    processor(b"1152", 0x55, GFX11, 0),
    processor(b"1153", 0x58, GFX11, 0),
    processor(b"1154", 0x57, GFX11, 0),
    processor(b"11-7", GFX11_7, GFX11_7, 0),
    processor(b"1170", 0x5d, GFX11_7, 0),
    processor(b"1171", 0x5e, GFX11_7, 0),
    processor(b"1172", 0x5c, GFX11_7, 0),
    processor(b"12  ", GFX12, GFX12, 0),
    processor(b"1200", 0x48, GFX12, 0),
    processor(b"1201", 0x4e, GFX12, 0),
    processor(b"12-5", GFX12_5, GFX12_5, 0),
    processor(b"1250", 0x49, GFX12_5, 0),
    processor(b"1251", 0x5a, GFX12_5, 0),
    processor(b"13  ", GFX13, GFX13, 0),
    processor(b"1310", 0x50, GFX13, 0),
];

impl Processor {
    fn number(&self) -> &[u8] {
        self.number.trim_ascii_end()
    }

    fn is_generic(&self) -> bool {
        self.machine == self.family
    }

    fn has(&self, feature: usize) -> bool {
        self.features >> feature & 1 != 0
    }
}

impl Target {
    /// Reads a target id such as `gfx90a:xnack-`, with or without `amdgcn-amd-amdhsa--` in front.
    ///
    /// A feature that is left out may be either on or off.
    ///
    /// # Errors
    /// [`Error::UnknownTarget`] for an unknown processor, or a feature that it lacks.
    pub fn parse(id: &[u8]) -> Result<Self> {
        Self::from_id(id).ok_or(Error::UnknownTarget)
    }

    fn from_id(id: &[u8]) -> Option<Self> {
        let id = id.strip_prefix(TRIPLE.as_bytes()).unwrap_or(id);
        let mut parts = id.strip_prefix(b"gfx")?.split(|&byte| byte == b':');
        let name = parts.next()?;
        let family = name.strip_suffix(GENERIC_SUFFIX.as_bytes());
        let processor = PROCESSORS.iter().find(|known| {
            known.number() == family.unwrap_or(name) && known.is_generic() == family.is_some()
        })?;
        let mut settings = [Setting::Any; 2];
        for part in parts {
            let (sign, name) = part.split_last()?;
            let feature = FEATURES.iter().position(|it| it.0.as_bytes() == name)?;
            if !processor.has(feature) || settings[feature] != Setting::Any {
                return None;
            }
            settings[feature] = match sign {
                b'+' => Setting::On,
                b'-' => Setting::Off,
                _ => return None,
            };
        }
        Some(Self { processor, settings })
    }

    /// Reads the `e_flags` of a code object of the given version.
    pub(super) fn from_elf_flags(flags: u32, version: u8) -> Result<Self> {
        let processor = PROCESSORS
            .iter()
            .find(|known| known.machine == flags as u8)
            .ok_or(Error::UnknownTarget)?;
        // Generic processors exist from v6 on, and their versions count from 1.
        if processor.is_generic() && (version < 6 || flags >> 24 == 0) {
            return Err(Error::MalformedCodeObject);
        }
        let settings = core::array::from_fn(|feature| match flags >> FEATURES[feature].1 & 3 {
            2 if processor.has(feature) => Setting::Off,
            3 if processor.has(feature) => Setting::On,
            _ => Setting::Any,
        });
        Ok(Self { processor, settings })
    }

    /// The generic processor that covers this one, with the settings of the features that it has.
    pub fn generic(self) -> Option<Self> {
        let family = PROCESSORS.iter().find(|known| known.machine == self.processor.family);
        let processor = family.filter(|_| !self.processor.is_generic())?;
        let setting =
            |feature| if processor.has(feature) { self.settings[feature] } else { Setting::Any };
        Some(Self { processor, settings: core::array::from_fn(setting) })
    }

    /// Greater for a target that says more about the device.
    pub(super) fn specificity(self) -> (bool, usize) {
        let named = self.settings.iter().filter(|&&setting| setting != Setting::Any);
        (!self.processor.is_generic(), named.count())
    }

    /// Checks that code built for this target runs on `device`.
    ///
    /// # Errors
    /// [`Error::WrongProcessor`] unless the processor is the device's or its generic family, and
    /// [`Error::WrongTargetFeature`] if a feature is on for one and off for the other.
    pub fn runs_on(self, device: Target) -> Result<()> {
        if ![device.processor.machine, device.processor.family].contains(&self.processor.machine) {
            return Err(Error::WrongProcessor);
        }
        for (wanted, actual) in self.settings.into_iter().zip(device.settings) {
            if wanted != actual && wanted != Setting::Any && actual != Setting::Any {
                return Err(Error::WrongTargetFeature);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(TRIPLE)?;
        out.write_str("gfx")?;
        out.write_str(str::from_utf8(self.processor.number()).map_err(|_| fmt::Error)?)?;
        if self.processor.is_generic() {
            out.write_str(GENERIC_SUFFIX)?;
        }
        for ((name, _), setting) in FEATURES.into_iter().zip(self.settings) {
            if setting != Setting::Any {
                out.write_str(":")?;
                out.write_str(name)?;
                out.write_str(if setting == Setting::On { "+" } else { "-" })?;
            }
        }
        Ok(())
    }
}
