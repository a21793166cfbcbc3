//! References, globs and selectors on generated input, against plain implementations.

#![cfg(test)]

use countersign_workload::{Glob, GlobIndex, ImageRef, Spellings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn backtracking_match(pattern: &[u8], text: &[u8]) -> bool {
    let mut tails = (0..=text.len()).map(|at| text.split_at(at));
    match pattern {
        [] => text.is_empty(),
        [b'*', b'*', rest @ ..] => tails.any(|(_, tail)| backtracking_match(rest, tail)),
        [b'*', rest @ ..] => {
            tails.any(|(head, tail)| !head.contains(&b'/') && backtracking_match(rest, tail))
        }
        [first, rest @ ..] => text.strip_prefix(&[*first]).is_some_and(|tail| backtracking_match(rest, tail)),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn what_parses_normalises_once_and_for_all(text in "[abA1:/._@\\[\\]é-]{0,12}") {
        if let Ok(image) = text.parse::<ImageRef>() {
            prop_assert_eq!(&image.to_string().parse::<ImageRef>().unwrap(), &image);
            let normalised: ImageRef = image.repository().to_string().parse().unwrap();
            prop_assert_eq!(normalised.repository(), image.repository());
        }
    }

    #[test]
    fn globs_agree_with_backtracking(pattern in "(\\*{0,2}[ab/]){0,4}\\*{0,2}", path in "[ab]{1,3}(/[ab]{1,2}){0,2}") {
        let glob: Glob = format!("r.io/{pattern}").parse().unwrap();
        let image: ImageRef = format!("r.io/{path}:0").parse().unwrap();
        let expected = backtracking_match(pattern.as_bytes(), path.as_bytes());
        prop_assert_eq!(glob.matches(&Spellings::from(&image)), expected);
    }

    #[test]
    fn the_index_misses_no_glob(
        patterns in prop::collection::vec("(r\\.io/)?[ab][ab/]{0,3}\\*{0,2}(@sha256:\\*)?|\\*\\*", 0..12),
        name in "(r\\.io/)?[ab]{1,2}(/[ab]{1,2}){0,2}(@sha256:0{64})?",
    ) {
        let globs: Vec<Glob> = patterns.iter().map(|pattern| pattern.parse().unwrap()).collect();
        let (mut index, image) = (GlobIndex::default(), Spellings::from(&name.parse::<ImageRef>().unwrap()));
        globs.iter().enumerate().for_each(|(number, glob)| index.insert(glob, number));
        let concerns = |number: &usize| globs[*number].matches(&image) || globs[*number].awaits_digest(&image);
        let found: Vec<_> = index.candidates(&image).into_iter().filter(concerns).collect();
        prop_assert_eq!(found, (0..globs.len()).filter(concerns).collect::<Vec<_>>());
    }
}
