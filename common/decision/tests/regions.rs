//! A policy's regions, against its mode in each namespace, on generated stages.

#![cfg(test)]

use countersign_decision::{Mode, Stage, Staging};
use countersign_workload::{LabelSelector, Operator, Requirement};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn selector() -> impl Strategy<Value = LabelSelector> {
    let requirement = ("[ab]", 0..4_usize, "[xy]").prop_map(|(key, operator, value)| Requirement {
        key,
        operator: Operator::ALL[operator],
        values: vec![value],
    });
    prop::collection::vec(requirement, 0..3).prop_map(LabelSelector)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_namespace_is_in_exactly_the_region_of_its_mode(
        stages in prop::collection::vec((selector(), prop::sample::select(vec![None, Some(Mode::Warn), Some(Mode::Enforce)])), 0..4),
        labels in prop::collection::btree_map("[ab]", "[xyz]", 0..3),
    ) {
        let selectors: Vec<_> = stages.iter().map(|(selector, _)| selector.clone()).collect();
        let staging = Staging::new(stages.into_iter().map(|(namespaces, mode)| Stage { namespaces, mode }), Mode::Warn);
        let modes: Vec<_> = staging.regions().into_iter().filter(|(region, _)| region.matches(&labels)).map(|(_, mode)| mode).collect();
        prop_assert_eq!(modes, Vec::from_iter(staging.mode(Some(&labels))));

        let (inside, outside) = LabelSelector::partition(&selectors);
        let counts = [inside, outside].map(|parts| parts.iter().filter(|part| part.matches(&labels)).count());
        prop_assert_eq!(counts, if selectors.iter().any(|selector| selector.matches(&labels)) { [1, 0] } else { [0, 1] });
    }
}
