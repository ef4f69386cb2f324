use aqlite_core::Error::*;
use aqlite_core::code_object::{CodeObject, Target, unbundle};
use aqlite_tests::code_object::Sample;

fn target(id: &str) -> Target {
    Target::parse(id.as_bytes()).unwrap()
}

#[test]
fn code_runs_on_its_processor_or_family_with_matching_features() {
    for (code, device, expected) in [
        ("gfx90a", "gfx90a:sramecc+:xnack-", Ok(())),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", Ok(())),
        ("gfx90a:xnack+", "gfx90a", Ok(())),
        ("gfx90a:xnack+", "gfx90a:xnack-", Err(WrongTargetFeature)),
        ("gfx90a:sramecc-", "gfx90a:sramecc+", Err(WrongTargetFeature)),
        ("gfx90a", "gfx942", Err(WrongProcessor)),
        ("gfx1100", "gfx1101", Err(WrongProcessor)),
        ("gfx11-generic", "gfx1151", Ok(())),
        ("gfx11-generic", "gfx1201", Err(WrongProcessor)),
        ("gfx1100", "gfx11-generic", Err(WrongProcessor)),
        ("gfx9-generic", "gfx906:sramecc+:xnack-", Ok(())),
        ("gfx9-generic", "gfx90a", Err(WrongProcessor)),
        ("gfx9-generic", "gfx942", Err(WrongProcessor)),
        ("gfx9-4-generic:xnack+", "gfx950:xnack+", Ok(())),
        ("gfx11-generic", "gfx1170", Err(WrongProcessor)),
        ("gfx12-5-generic", "gfx1250", Ok(())),
        ("gfx10-1-generic", "gfx1030", Err(WrongProcessor)),
    ] {
        assert_eq!(target(code).runs_on(target(device)), expected, "{code} on {device}");
    }
}

#[test]
fn a_generic_target_keeps_the_features_that_it_has() {
    let generic = |id: &str| target(id).generic();
    assert_eq!(generic("gfx906:sramecc+:xnack-"), Some(target("gfx9-generic:xnack-")));
    assert_eq!(generic("gfx942:sramecc+:xnack-"), Some(target("gfx9-4-generic:sramecc+:xnack-")));
    assert_eq!((generic("gfx90a"), generic("gfx11-generic")), (None, None));
}

#[test]
fn a_bundle_gives_the_entry_that_suits_a_device_best() {
    let ids = ["gfx11-generic", "gfx1100", "gfx9999", "gfx90a:xnack+", "gfx90a", "gfx942:xnack+"];
    let file = crate::bundle(&ids.map(|id| (id, id.as_bytes())));
    for (device, expected) in [
        ("gfx1100", Ok("gfx1100")),
        ("gfx1101", Ok("gfx11-generic")),
        ("gfx90a:xnack+", Ok("gfx90a:xnack+")),
        ("gfx90a:xnack-", Ok("gfx90a")),
        ("gfx942:xnack-", Err(WrongTargetFeature)),
        ("gfx1201", Err(WrongProcessor)),
    ] {
        assert_eq!(unbundle(&file, target(device)), expected.map(str::as_bytes), "{device}");
    }
    assert_eq!(unbundle(b"CCOB\x02\0\x01\0", target("gfx942")), Err(CompressedBundle));
    for len in 24..file.len() {
        assert_eq!(unbundle(&file[..len], target("gfx942")), Err(TruncatedCodeObject));
    }
}

#[test]
fn ids_print_in_canonical_form() {
    let canonical = "amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-";
    assert_eq!(target("gfx942:xnack-:sramecc+").to_string(), canonical);
    assert_eq!(target(canonical).to_string(), canonical);
}

#[test]
fn bad_ids_are_refused() {
    let ids = "|gfx|gfx9|gfx803|gfx900-generic|gfx90a:|gfx90a:xnack|gfx90a:wave+|gfx1100:xnack+|\
               gfx90a:xnack+:xnack-|gfx90a |x86_64-unknown-linux--gfx90a";
    for id in ids.split('|') {
        assert_eq!(Target::parse(id.as_bytes()), Err(UnknownTarget), "{id}");
    }
}

#[test]
fn the_header_gives_the_target() {
    for (abi_version, flags, expected) in [
        (2, 0xe3f, Ok(target("gfx90a:sramecc+:xnack-"))),
        (3, 0x041, Ok(target("gfx1100"))),
        (4, 0x0100_0054, Ok(target("gfx11-generic"))),
        (4, 0x054, Err(MalformedCodeObject)),
        (3, 0x0100_0054, Err(MalformedCodeObject)),
        (3, 0x02a, Err(UnknownTarget)),
        (3, 0, Err(UnknownTarget)),
        (1, 0x041, Err(UnsupportedCodeObjectVersion)),
        (5, 0x041, Err(UnsupportedCodeObjectVersion)),
    ] {
        let file = Sample { abi_version, flags, ..Sample::default() }.build();
        assert_eq!(CodeObject::parse(&file).map(|it| it.target()), expected, "{flags:#x}");
    }
}
