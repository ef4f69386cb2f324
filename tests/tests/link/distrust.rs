//! Each side goes on, or fails with a cause, whatever its peer writes into the region.

use crate::*;

#[path = "../../fuzz/src/link.rs"]
mod fuzzed;

const GUARD: u32 = 0x5AFE_5AFE;

/// Overwrites a few words outside the window, with values that are often nearly right.
fn scribble(region: &[AtomicU32], random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let starts = [0, 0, 32, 64, 96, 128, 144, 176, 224, 272, 320, 336];
        let word = &region[random.choice(starts).unwrap() + random.usize(..16)];
        let (old, bit) = (word.load(Relaxed), 1 << random.u32(..32));
        let values = [
            0,
            u32::MAX,
            old ^ bit,
            old.wrapping_add(1),
            old.wrapping_add(128),
            bit,
            random.u32(..),
        ];
        word.store(random.choice(values).unwrap(), Relaxed);
    }
}

#[test]
fn scribbles_harm_neither_side_and_the_link_can_start_again() {
    let (all, stepper) = (words(3 * 1024, || GUARD), leak(Stepper::default()));
    let (region, wait) = (&all[1024..2048], Wait::from(Duration::from_millis(3)));
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..3000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        stepper.start(region, stepper, &offer());
        let mut client = Client::attach(region, stepper, wait).unwrap();
        client.set_spin(Duration::ZERO);
        assert_eq!(reverse(&mut client, random, wait), Ok(true), "seed {seed}");
        let mut step = || -> Result<()> {
            let arguments = [client.window().address(), 9];
            client.try_submit(&[Request::launch(
                client.kernel("reverse")?.object,
                Grid::SINGLE,
                &arguments,
            )])?;
            scribble(region, random);
            stepper.poll();
            scribble(region, random);
            client.wait(wait)?.result.map(drop)
        };
        outcomes.extend((0..4).filter_map(|_| step().err()).map(Error::code));
        let again = Client::attach(region, stepper, wait);
        outcomes.extend(
            again.and_then(|mut client| reverse(&mut client, random, wait)).err().map(Error::code),
        );
    }
    assert!(all[..1024].iter().chain(&all[2048..]).all(|word| word.load(Relaxed) == GUARD));
    use Error::*;
    for cause in [
        NotALink,
        LinkVersion,
        LinkSize,
        PeerLost,
        InvalidPacket,
        InvalidKernel,
        InvalidGrid,
        MemoryFault,
    ] {
        assert!(outcomes.contains(&cause.code()), "no scribble reached {cause:?}");
    }
}

#[test]
fn the_fuzz_target_passes_on_seeded_input() {
    let succeeded: usize = (0..500)
        .map(|seed| {
            let (mut random, mut input) = (fastrand::Rng::with_seed(seed), [0; 512]);
            random.fill(&mut input);
            fuzzed::run(&input)
        })
        .sum();
    assert!(succeeded > 500, "only {succeeded} requests got through");
}
